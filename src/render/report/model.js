// The data, and its tensors as a tree.

const data = JSON.parse(document.getElementById("data").textContent);

/** `fields` are the rest of the row, which the view names. */
const tensors = data.tensors.map(([name, dtype, shape, parameters, bytes, remarks, ...fields]) => ({
  name, dtype, shape, parameters, bytes, remarks, fields, lowercase: name.toLowerCase(), node: null,
}));

/** Calls `visit` on a tensor's node and on each node above it. */
function forEachAncestor(tensor, visit) {
  for (let node = tensor.node; node; node = node.parent) visit(node);
}

/**
 * Each node has the totals of the tensors below it. A name that is both a tensor and a prefix gets
 * two nodes. The view counts in `flagged` the tensors that need attention.
 */
function buildTree() {
  const make = (label, parent) => {
    const node = {
      label, parent, depth: parent ? parent.depth + 1 : -1, children: [],
      count: 0, parameters: 0, bytes: 0, flagged: 0, open: false, shown: true,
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
    forEachAncestor(tensor, (node) => {
      node.count += 1;
      node.parameters += tensor.parameters;
      node.bytes += tensor.bytes;
    });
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

const kindOf = ({ tensor, count }) => (tensor ? `${tensor.dtype} ${tensor.shape}` : counted(count, "tensor"));

const sizesOf = (node) => [
  ["tensors", withCommas(node.count)],
  ["parameters", humanCount(node.parameters)],
  ["size", humanBytes(node.bytes)],
];

function nameOf(node) {
  return node.depth > 0 ? nameOf(node.parent) + data.separator + node.label : node.label;
}
