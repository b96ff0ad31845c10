// The list of names. Only the rows in view exist as elements, so its size does not matter.

const ROW_HEIGHT = 24;
let rows = [];
let chosen = root;

/**
 * Shows the tensors that pass the filters and their ancestors, which it opens if a filter is set.
 */
function filterTree() {
  const words = byId("search").value.toLowerCase().split(/[\s*]+/).filter(Boolean);
  const filters = view.filters();
  const filtering = words.length + filters.length > 0;
  for (const node of nodes) node.shown = false;
  let matches = 0;
  for (const tensor of tensors) {
    if (!filters.every((passes) => passes(tensor))) continue;
    if (!words.every((word) => tensor.lowercase.includes(word))) continue;
    ++matches;
    for (let node = tensor.node; node && !node.shown; node = node.parent) {
      node.shown = true;
      node.open ||= filtering;
    }
  }
  byId("matches").textContent = `${withCommas(matches)} of ${withCommas(tensors.length)} tensors`;
  listRows();
}

function listRows() {
  rows = [];
  const add = (node) => {
    for (const child of node.children) {
      if (!child.shown) continue;
      rows.push(child);
      if (child.open) add(child);
    }
  };
  add(root);
  byId("rows").style.height = `${rows.length * ROW_HEIGHT}px`;
  drawRows();
}

function rowOf(node, index) {
  const row = element("div", "row", element("span", "name", node.label), ...view.cellsOf(node));
  row.style.top = `${index * ROW_HEIGHT}px`;
  row.style.paddingLeft = `${6 + 16 * Math.min(node.depth, 16)}px`;
  row.setAttribute("role", "treeitem");
  row.setAttribute("aria-selected", node === chosen);
  if (!node.tensor) row.setAttribute("aria-expanded", node.open);
  row.onclick = () => {
    node.open = !node.open;
    choose(node);
  };
  return row;
}

function drawRows() {
  const { scrollTop, clientHeight } = byId("scroller");
  const first = Math.floor(scrollTop / ROW_HEIGHT);
  const visible = rows.slice(first, first + Math.ceil(clientHeight / ROW_HEIGHT) + 1);
  byId("rows").replaceChildren(...visible.map((node, i) => rowOf(node, first + i)));
}

function setAllOpen(open) {
  for (const node of nodes) node.open = open;
  listRows();
}

function choose(node) {
  chosen = node;
  const details = node === root ? view.overview() : [element("h2", "", nameOf(node)), ...view.detailsOf(node)];
  byId("detail").replaceChildren(...details);
  listRows();
}

/** Chooses a node, and brings its row into view. */
function reveal(node) {
  for (let above = node.parent; above; above = above.parent) above.open = true;
  choose(node);
  const scroller = byId("scroller");
  const top = rows.indexOf(node) * ROW_HEIGHT;
  if (top < scroller.scrollTop || top + ROW_HEIGHT > scroller.scrollTop + scroller.clientHeight) {
    scroller.scrollTop = top - scroller.clientHeight / 2;
  }
  drawRows();
}

function onTreeKey(event) {
  const step = { ArrowDown: 1, ArrowUp: -1, ArrowLeft: 0, ArrowRight: 0 }[event.key];
  if (step === undefined) return;
  event.preventDefault();
  if (step === 0) chosen.open = event.key === "ArrowRight";
  reveal(rows[rows.indexOf(chosen) + step] ?? chosen);
}
