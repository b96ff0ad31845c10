// Sizes as nested rectangles. What would be smaller than a few pixels is not drawn.

/** Cuts `box` among `items`, largest first, in strips that keep the pieces nearly square. */
function squarify(items, { x, y, w, h }) {
  const boxes = [];
  let left = items.reduce((sum, node) => sum + node.bytes, 0);
  for (let first = 0; first < items.length && w > 1 && h > 1; ) {
    const side = Math.min(w, h);
    const scale = (w * h) / left;
    const worstRatio = (sum, least) => {
      const square = ((sum * scale) / side) ** 2;
      return Math.max((items[first].bytes * scale) / square, square / (least * scale));
    };
    let end = first + 1;
    let sum = items[first].bytes;
    for (; end < items.length; sum += items[end++].bytes) {
      const next = items[end].bytes;
      if (worstRatio(sum + next, next) > worstRatio(sum, items[end - 1].bytes)) break;
    }
    const depth = (sum * scale) / side;
    let along = 0;
    for (const node of items.slice(first, end)) {
      const length = (side * node.bytes) / sum;
      boxes.push(
        w >= h ? { node, x, y: y + along, w: depth, h: length } : { node, x: x + along, y, w: length, h: depth },
      );
      along += length;
    }
    if (w >= h) [x, w] = [x + depth, w - depth];
    else [y, h] = [y + depth, h - depth];
    left -= sum;
    first = end;
  }
  return boxes;
}

function drawTreemap() {
  const canvas = byId("treemap");
  const context = contextOf(canvas);
  const boxes = [];
  const draw = (box) => {
    const { node, x, y, w, h } = box;
    const isLeaf = node.tensor || w < 14 || h < 14;
    const [background, ink] = isLeaf ? view.colorsOf(node) : ["#8892a42a", getComputedStyle(canvas).color];
    const heading = !isLeaf && w > 60 && h > 60 ? 15 : 1;
    const gap = Math.min(w, h) > 3 ? 1 : 0;
    boxes.push(box);
    context.fillStyle = background;
    context.fillRect(x, y, w - gap, h - gap);
    if (isLeaf ? w > 60 && h > 16 : heading > 1) {
      context.fillStyle = ink;
      context.fillText(fitted(context, node.label, w - 8), x + 3, y + 8);
    }
    if (!isLeaf) drawChildren(node, { x: x + 1, y: y + heading, w: w - 2, h: h - heading - 1 });
  };
  const drawChildren = (node, box) => {
    node.bySize ??= node.children.filter((child) => child.bytes > 0).sort((a, b) => b.bytes - a.bytes);
    squarify(node.bySize, box).forEach(draw);
  };
  drawChildren(root, { x: 0, y: 0, w: canvas.clientWidth, h: canvas.clientHeight });
  makePointable(canvas, byId("treemap-hover"), boxes, (node) => humanBytes(node.bytes), "area is bytes");
}
