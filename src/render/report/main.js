// Start-up. A view says what the heading, the rows, the treemap and the details show.

const view = data.graft ? graftView() : valuesView();

function drawAll() {
  view.draw();
  drawTreemap();
  drawRows();
}

document.title = byId("title").textContent = view.title;
byId("subtitle").append(view.subtitle);
byId("totals").append(...factsOf(view.totals));

for (const input of document.querySelectorAll("input")) input.oninput = filterTree;
byId("expand").onclick = () => setAllOpen(true);
byId("collapse").onclick = () => setAllOpen(false);
byId("totals").onclick = () => choose(root);
byId("scroller").onscroll = drawRows;
byId("scroller").onkeydown = onTreeKey;

// Open the tree level by level while it has at most 60 rows.
for (let level = root.children, count = level.length; level.length > 0; ) {
  level = level.filter(view.startsOpen);
  const below = level.flatMap((node) => node.children);
  if ((count += below.length) > 60) break;
  for (const node of level) node.open = true;
  level = below;
}
filterTree();
reveal(view.first?.node ?? root);
drawAll();
const resizes = new ResizeObserver(drawAll);
for (const id of ["treemap", "scroller"]) resizes.observe(byId(id));
