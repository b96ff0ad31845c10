// The data as a tree, and what every view needs. Text from the checkpoint reaches the page only
// through element() and fillText(), never as markup.

const data = JSON.parse(document.getElementById("data").textContent);
const isComparison = data.other !== undefined;

const changes = new Map(
  (data.changes ?? []).map(([name, what, relative, largest]) => [
    name,
    { what, largest, relative: Number(relative ?? Infinity) },
  ]),
);

const tensors = data.tensors.map((row) => {
  const [name, dtype, shape, parameters, bytes, remarks, min, max, mean, std,
         nan = 0, inf = 0, zeros, histogram] = row;
  const change = changes.get(name);
  return {
    name, dtype, shape, parameters, bytes, remarks, change,
    min, max, mean, std, nan, inf, zeros, histogram,
    folded: name.toLowerCase(),
    flagged: nan + inf > 0,
    node: null,
  };
});

/**
 * Each node has the totals of the tensors below it. A name that is both a tensor and a prefix gets
 * two nodes.
 */
function buildTree() {
  const make = (label, parent) => {
    const node = {
      label, parent, depth: parent ? parent.depth + 1 : -1, children: [],
      count: 0, parameters: 0, bytes: 0, flagged: 0, moved: 0, open: false, shown: true,
      tensor: null, branches: null,
    };
    parent?.children.push(node);
    return node;
  };
  const top = make("", null);
  for (const tensor of tensors) {
    const segments = tensor.name.split(data.separator);
    const last = segments.pop();
    let node = top;
    for (const segment of segments) {
      node.branches ??= new Map();
      if (!node.branches.has(segment)) node.branches.set(segment, make(segment, node));
      node = node.branches.get(segment);
    }
    tensor.node = make(last, node);
    tensor.node.tensor = tensor;
    for (node = tensor.node; node; node = node.parent) {
      node.count += 1;
      node.parameters += tensor.parameters;
      node.bytes += tensor.bytes;
      node.flagged += tensor.flagged ? 1 : 0;
      node.moved = Math.max(node.moved, tensor.change?.relative ?? 0);
    }
  }
  // Merge each node that has a single child into one row with that child.
  const pending = [top];
  for (const node of pending) {
    if (node.tensor) continue;
    node.children = node.children.map((child) => {
      while (child.children.length === 1) {
        child.children[0].label = child.label + data.separator + child.children[0].label;
        child = child.children[0];
      }
      pending.push(child);
      child.parent = node;
      child.depth = node.depth + 1;
      return child;
    });
  }
  return [top, pending];
}

const [root, nodes] = buildTree();

function nameOf(node) {
  return node.depth > 0 ? nameOf(node.parent) + data.separator + node.label : node.label;
}

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function scaled(number, base, units) {
  let unit = 0;
  for (; number >= base && unit < units.length - 1; ++unit) number /= base;
  return number.toFixed(unit > 0 ? 1 : 0) + units[unit];
}

const humanBytes = (bytes) => scaled(bytes, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
const humanCount = (count) => scaled(count, 1000, ["", "K", "M", "B", "T"]);
const withCommas = (count) => count.toLocaleString("en-US");
const brief = (text) => {
  const number = Number(Number(text).toPrecision(4));
  return number !== 0 && Math.abs(number) < 1e-4 ? number.toExponential() : String(number);
};
const briefChange = (relative) => (relative === Infinity ? "differs" : relative.toExponential(1));

/** The least and the greatest relative difference that is neither zero nor infinite. */
const changeRange = [...changes.values()]
  .map((change) => change.relative)
  .filter((relative) => relative > 0 && relative < Infinity)
  .reduce(([least, most], x) => [Math.min(least, x), Math.max(most, x)], [Infinity, 0]);

/** Background and text colours, on a logarithmic scale over changeRange. */
function heatOf(relative) {
  if (relative === 0) return ["#8892a433", "inherit"];
  if (relative === Infinity) return ["#6d28a8", "#fff"];
  const [least, most] = changeRange.map(Math.log);
  const heat = most > least ? (Math.log(relative) - least) / (most - least) : 1;
  return [`hsl(${50 - 42 * heat} 92% ${84 - 40 * heat}%)`, heat > 0.7 ? "#fff" : "#1d2330"];
}

function histogramOf(tensor) {
  const svg = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const bars = [...tensor.histogram].map((digit, bin) => `M${bin} 35h.9v-${parseInt(digit, 36)}h-.9z`);
  const picture = svg("svg");
  picture.setAttribute("viewBox", `0 0 ${bars.length} 35`);
  picture.setAttribute("preserveAspectRatio", "none");
  picture.appendChild(svg("path")).setAttribute("d", bars.join(""));
  return picture;
}

/** Clears a canvas, and makes its units CSS pixels. */
function contextOf(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";
  return context;
}

/** As much of the start of `text` as fits, or of its end. */
function fitted(context, text, width, keepEnd = false) {
  const part = (length) => (keepEnd ? "…" + text.slice(-length) : text.slice(0, length) + "…");
  if (context.measureText(text).width <= width) return text;
  let length = Math.min(text.length, Math.ceil(width / 3));
  while (length > 1 && context.measureText(part(length)).width > width) --length;
  return part(length);
}

/**
 * Makes a canvas's boxes `{x, y, w, h, node}` respond to hover and click. Later boxes lie on top.
 */
function makePointable(canvas, caption, boxes, describe, idle) {
  const at = ({ offsetX: x, offsetY: y }) =>
    boxes.findLast((b) => x >= b.x && x < b.x + b.w && y >= b.y && y < b.y + b.h)?.node;
  const show = (node) => (caption.textContent = node ? `${nameOf(node)}: ${describe(node)}` : idle);
  canvas.onmousemove = (event) => show(at(event));
  canvas.onmouseleave = () => show(null);
  canvas.onclick = (event) => at(event) && reveal(at(event));
  show(null);
}
