// Which layers moved: a column for each layer, and a row for each part of a layer.

const MOST_PARTS = 16;
const MOST_COLUMNS = 256;

const changes = new Map(
  (data.changes ?? []).map(([name, what, relative, largest]) => [
    name,
    { what, largest, relative: Number(relative ?? Infinity) },
  ]),
);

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

/**
 * Rows of `{label, cells, moved}`. The first number in a name is its layer. A name without one
 * fills its row.
 */
function movementGrid() {
  const numbered = tensors.map((tensor) => [tensor, /(?<![A-Za-z\d])\d+/.exec(tensor.name)]);
  const layers = [...new Set(numbered.flatMap(([, number]) => (number ? [Number(number[0])] : [])))];
  layers.sort((a, b) => a - b);
  const columns = Math.min(layers.length, MOST_COLUMNS);
  const columnOf = new Map(layers.map((layer, i) => [layer, Math.floor((i * columns) / layers.length)]));
  const parts = new Map();
  for (const [{ name, node }, number] of numbered) {
    const label = name.replace(/(?<![A-Za-z\d])\d+/g, "*");
    if (!parts.has(label)) parts.set(label, { label, cells: new Map(), moved: 0 });
    const part = parts.get(label);
    const column = number ? columnOf.get(Number(number[0])) : null;
    // Where tensors share a cell, it shows the one that moved most.
    if (!(part.cells.get(column)?.moved >= node.moved)) part.cells.set(column, node);
    part.moved = Math.max(part.moved, node.moved);
  }
  const worst = new Set([...parts.values()].sort((a, b) => b.moved - a.moved || 0).slice(0, MOST_PARTS));
  return { layers, columns, all: parts.size, parts: [...parts.values()].filter((part) => worst.has(part)) };
}

function drawMovement({ layers, columns, parts, all }) {
  const canvas = byId("movement-map");
  const pitch = 14;
  canvas.style.height = `${(parts.length + 1) * pitch}px`;
  const context = contextOf(canvas);
  const margin = canvas.clientWidth * 0.4;
  const width = canvas.clientWidth - margin;
  const step = width / columns;
  const boxes = [];
  const write = (text, x, row, align) => {
    context.fillStyle = getComputedStyle(byId("movement-hover")).color;
    context.textAlign = align;
    context.fillText(text, x, (row + 0.5) * pitch);
  };
  parts.forEach(({ label, cells }, row) => {
    write(fitted(context, label, margin - 8, true), margin - 8, row, "right");
    for (const [column, node] of cells) {
      const box = { node, x: margin + (column ? column * step : 0), y: row * pitch, h: pitch };
      box.w = column === null ? width : step;
      boxes.push(box);
      context.fillStyle = heatOf(node.moved)[0];
      context.fillRect(box.x, box.y, box.w - (box.w > 4 ? 1 : 0), pitch - 1);
    }
  });
  const stride = Math.ceil(40 / step);
  for (let column = 0; column < columns; column += stride) {
    const layer = layers[Math.ceil((column * layers.length) / columns)];
    write(layer, margin + (column + 0.5) * step, parts.length, "center");
  }
  const [least, most] = changeRange;
  const legend = [
    most > 0 && `relative difference, ${briefChange(least)} (pale) to ${briefChange(most)} (red)`,
    all > parts.length && `the worst ${parts.length} of ${withCommas(all)} parts`,
  ];
  const describe = (node) => (node.moved ? briefChange(node.moved) : "same");
  makePointable(canvas, byId("movement-hover"), boxes, describe, legend.filter(Boolean).join("; "));
}
