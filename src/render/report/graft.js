// The view of a graft. `data.graft` is what `graft --json` prints.

/** Each with its background and its text colour, from the most settled to the least. */
const STATUSES = new Map([
  ["restored", ["#8fd6a8", "#123321"]],
  ["kept", ["#a9c3f5", "#16264a"]],
  ["resized", ["#f7cf6b", "#3d2c00"]],
  ["missing", ["#d9434f", "#fff"]],
  ["mismatch", ["#8b45c9", "#fff"]],
]);
const MOST_ITEMS = 50;
const MOST_LINES = 1000;

/** The target's tensors, and the source's that edits have touched, by their names in the JSON. */
const grafted = new Map();
const edited = new Map(data.graft?.edited.map((edit) => [edit.name, edit]));

function inStatusColors(made, status) {
  [made.style.background, made.style.color] = STATUSES.get(status);
  return made;
}

const pillOf = (status) => inStatusColors(element("span", "pill", status), status);

/** The statuses below a node, each with its count. */
const statusesOf = (node) =>
  [...STATUSES.keys()].map((status) => [status, node.statuses[status]]).filter(([, count]) => count);

const worstStatusOf = (node) => statusesOf(node).at(-1)[0];

function statusBarOf(node) {
  const part = ([status, count]) => {
    const made = inStatusColors(element("i", ""), status);
    made.style.flexGrow = count;
    made.title = `${withCommas(count)} ${status}`;
    return made;
  };
  return element("span", "shares", ...statusesOf(node).map(part));
}

/** The first few of `items` with commas between them, and the number of the others. */
function someOf(items, most, contentOf = (item) => item) {
  const shown = items.slice(0, most).flatMap((item, i) => [i > 0 && ", ", contentOf(item)]);
  return [...shown, items.length > most && ` and ${withCommas(items.length - most)} more`].filter(Boolean);
}

/** What the source's file calls the tensor that has this name after the edits. */
const storedAs = (source) => someOf(edited.get(source)?.origins ?? [source], 4).join("") || source;
/** Other parts or copies of the stored tensor may be in use, so the edited name leads. */
const withOrigins = (name) => (storedAs(name) === name ? name : `${name} (from ${storedAs(name)})`);

/** A name that leads to its row, if the target has it. */
function linkTo(name) {
  if (!grafted.has(name)) return name;
  const link = element("button", "link", name);
  link.onclick = () => reveal(grafted.get(name).node);
  return link;
}

/** A sentence whose flags are not broken at their hyphens. */
const proseOf = (text) => text.split(/(--[a-z][a-z-]*)/).map((part, i) => (i % 2 ? element("span", "whole", part) : part));

const linksTo = (names) => names.length > 0 && element("div", "names", ...someOf(names, 3, linkTo));

function noteOn({ plan: { name, source, detail } }) {
  const from = source !== null && storedAs(source) !== name && `← ${storedAs(source)}`;
  return [from, edited.get(source)?.change, detail].filter(Boolean).join("; ");
}

function planFactsOf({ plan, dtype, shape, remarks, checks }) {
  const edit = edited.get(plan.source);
  return factsOf([
    ["status", pillOf(plan.status)],
    [dtype, shape],
    ["source", plan.source !== null && storedAs(plan.source)],
    ["after the edits", edit && plan.source !== plan.name && plan.source],
    ["values", edit?.change],
    ["detail", plan.detail],
    ["evidence", plan.evidence],
    ["remarks", remarks],
    ["open checks", [...new Set(checks)].join(", "), true],
  ]);
}

function panel(id, title, remark, ...children) {
  const heading = element("h2", "", title, element("small", "", remark));
  return Object.assign(element("section", "panel", heading, ...children), { id });
}

function auditPanel({ checks, suggestions, choices }, conditions) {
  // Each flag has a line, but a copy of them all is one line for a shell.
  const flagsOf = (flags) =>
    element("code", "", ...flags.slice(0, MOST_LINES).map((flag) => element("span", "", `${flag} `)));
  const checkOf = ({ kind, message, tensors }) => [element("span", "flag", kind), " ", ...proseOf(message), linksTo(tensors)];
  const optionOf = ({ flags, when }) => [flagsOf(flags), element("p", "", ...proseOf(when))];
  const choiceOf = ({ question, tensors, options }) =>
    [...proseOf(question), linksTo(tensors), listOf(options, MOST_ITEMS, optionOf)];
  const provisos = conditions.map((text) => element("p", "", ...proseOf(text)));
  const more = suggestions.length > MOST_LINES && `the first ${withCommas(MOST_LINES)}; --json has them all`;
  return [
    checks.length > 0 &&
      panel("checks", "Open checks", "nothing is written while one is open", listOf(checks, MOST_ITEMS, checkOf)),
    suggestions.length > 0 && panel("suggestions", "To settle this, add", more, flagsOf(suggestions), ...provisos),
    choices.length > 0 &&
      panel("choices", "Choose", "the files do not decide these", listOf(choices, MOST_ITEMS, choiceOf)),
  ];
}

/** The tensors of some statuses, grouped by what the plan says of them. */
function statusPanel(id, title, statuses) {
  const groups = new Map();
  for (const { name, status, detail } of data.graft.tensors) {
    if (!statuses.includes(status) || !detail) continue;
    const key = status + detail;
    if (!groups.has(key)) groups.set(key, { status, detail, names: [] });
    groups.get(key).names.push(name);
  }
  const sorted = [...groups.values()].sort((a, b) => statuses.indexOf(a.status) - statuses.indexOf(b.status));
  const groupOf = ({ status, detail, names }) => [pillOf(status), " ", ...proseOf(detail), linksTo(names)];
  return sorted.length > 0 && panel(id, title, "", listOf(sorted, MOST_ITEMS, groupOf));
}

function listPanel(id, title, items, contentOf = (item) => item) {
  const list = listOf(items, MOST_LINES, (item) => [contentOf(item)]);
  return items.length > 0 && panel(id, title, withCommas(items.length), list);
}

/** Adds a checkbox for each status that occurs, and returns the checkboxes. */
function addStatusFilters() {
  byId("status-filters").hidden = false;
  return statusesOf(root).map(([status, count]) => {
    const box = Object.assign(element("input", ""), { type: "checkbox", value: status, id: `only-${status}` });
    byId("status-filters").append(element("label", "", box, pillOf(status), withCommas(count)));
    return box;
  });
}

function graftView() {
  const { graft, outputAudit } = data;
  const audit = outputAudit.ok ? graft : outputAudit;
  const objection = outputAudit.ok ? data.objection : "the output has open checks";
  for (const node of nodes) node.statuses = {};
  for (const tensor of tensors) {
    const plan = (tensor.plan = graft.tensors[tensor.fields[0]]);
    grafted.set(plan.name, tensor);
    forEachAncestor(tensor, ({ statuses }) => (statuses[plan.status] = (statuses[plan.status] ?? 0) + 1));
  }
  for (const { kind, tensors: names } of audit.checks) {
    for (const tensor of names.map((name) => grafted.get(name)).filter(Boolean)) {
      if (!tensor.checks) forEachAncestor(tensor, (node) => ++node.flagged);
      (tensor.checks ??= []).push(kind);
    }
  }

  document.body.className = "graft";
  byId("tensors").append(byId("detail"));
  byId("sizes").before(...auditPanel(audit, graft.conditions).filter(Boolean));
  const panels = [
    statusPanel("unsettled", "Without a fitting source", ["mismatch", "missing"]),
    statusPanel("changed", "New or changed", ["resized", "kept", "restored"]),
    listPanel("unused", "Unused in the source", graft.unused, withOrigins),
    listPanel("left-out", "Left out, as the target has no values", graft.left_out, linkTo),
    listPanel("notes", "Notes", [...graft.warnings, ...graft.notes]),
  ];
  byId("sizes").after(...panels.filter(Boolean));
  const boxes = addStatusFilters();

  return {
    title: `${data.source || "A model"} → ${data.path || "a model"}`,
    subtitle: objection
      ? element("span", "verdict alarm", `Not ready: ${objection}`)
      : element("span", "verdict", "The plan is complete"),
    totals: [
      ["coverage", data.coverage],
      ["from the source", `${withCommas(graft.counts.restored + graft.counts.resized)} of ${withCommas(root.count)}`],
      ["unused", withCommas(graft.unused.length)],
      ["open checks", withCommas(audit.checks.length), audit.checks.length > 0],
    ],
    first:
      tensors.find((tensor) => tensor.checks) ??
      tensors.find(({ plan }) => plan.detail && plan.status === worstStatusOf(root)),
    startsOpen: (node) => node.depth < 2 || worstStatusOf(node) !== "restored",
    filters: () => {
      const wanted = boxes.filter((box) => box.checked).map((box) => box.value);
      return wanted.length > 0 ? [({ plan }) => wanted.includes(plan.status)] : [];
    },
    cellsOf: (node) => [
      element("span", "note", node.tensor && noteOn(node.tensor)),
      node.flagged > 0 && element("span", "flag", "check"),
      element("span", "dim", node.tensor?.shape ?? kindOf(node)),
      node.tensor ? pillOf(node.tensor.plan.status) : statusBarOf(node),
    ],
    colorsOf: (node) => STATUSES.get(worstStatusOf(node)),
    detailsOf: (node) => {
      const counts = statusesOf(node).map(([status, count]) => [status, withCommas(count)]);
      return [element("dl", "", ...(node.tensor ? planFactsOf(node.tensor) : factsOf([...sizesOf(node), ...counts])))];
    },
    overview: () => [element("p", "", "Choose a tensor to see where it comes from.")],
    draw: () => {},
  };
}
