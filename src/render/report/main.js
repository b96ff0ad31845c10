// The page's heading, the details of the chosen node, and start-up.

/** Elements for facts given as `[label, value, alarming]`. Facts without a value are left out. */
function factsOf(facts) {
  return facts
    .filter(([, value]) => value)
    .map(([label, value, alarming]) =>
      element("div", alarming ? "alarm" : "", element("dt", "", label), element("dd", "", value)),
    );
}

function totalsOf(node) {
  return [
    ["tensors", withCommas(node.count)],
    ["parameters", humanCount(node.parameters)],
    ["size", humanBytes(node.bytes)],
    ["with NaN or Inf", withCommas(node.flagged), node.flagged > 0],
  ];
}

function detailsOf(tensor) {
  const { change, histogram } = tensor;
  const facts = factsOf([
    [tensor.dtype, tensor.shape],
    ["mean", histogram && brief(tensor.mean)],
    ["std", histogram && brief(tensor.std)],
    ["zeros", tensor.zeros && withCommas(tensor.zeros)],
    ["NaN", tensor.nan && withCommas(tensor.nan), true],
    ["Inf", tensor.inf && withCommas(tensor.inf), true],
    ["remarks", tensor.remarks],
    ["changed", change?.what],
    ["relative", change?.relative < Infinity && brief(change.relative)],
    ["largest", change?.largest < Infinity && brief(change.largest)],
  ]);
  const ends = [tensor.min, tensor.max].map((end) => element("span", "", brief(end)));
  const picture = histogram ? [histogramOf(tensor), element("p", "ends", ...ends)] : [];
  return [element("dl", "", ...facts), ...picture];
}

function overview() {
  const names = (data.onlyOther ?? []).slice(0, 1000);
  if (names.length === 0) return [element("p", "", "Choose a tensor to see its values.")];
  return [
    element("p", "", `Only in ${data.other}: ${withCommas(data.onlyOther.length)}`),
    element("ul", "", ...names.map((name) => element("li", "", name))),
  ];
}

function choose(node) {
  chosen = node;
  const body = node.tensor ? detailsOf(node.tensor) : [element("dl", "", ...factsOf(totalsOf(node)))];
  byId("detail").replaceChildren(...(node === root ? overview() : [element("h2", "", nameOf(node)), ...body]));
  listRows();
}

function drawAll() {
  if (isComparison) drawMovement();
  drawTreemap();
  drawRows();
}

document.title = byId("title").textContent = data.path || "Checkpoint";
byId("subtitle").textContent = [data.format, isComparison && `compared with ${data.other || "another"}`]
  .filter(Boolean)
  .join(", ");
byId("totals").append(
  ...factsOf([
    ...totalsOf(root),
    ["changed", isComparison && withCommas(changes.size)],
    ["only in the other", data.onlyOther?.length && withCommas(data.onlyOther.length)],
  ]),
);
byId("movement").hidden = byId("changed-filter").hidden = !isComparison;

for (const id of ["search", "only-flagged", "only-changed"]) byId(id).oninput = filterTree;
byId("expand").onclick = () => setAllOpen(true);
byId("collapse").onclick = () => setAllOpen(false);
byId("totals").onclick = () => choose(root);
byId("scroller").onscroll = drawRows;
byId("scroller").onkeydown = onTreeKey;

// Open the tree level by level while it has at most 60 rows, then go to the first NaN or Inf.
for (let level = root.children, count = level.length; level.length > 0; ) {
  const below = level.flatMap((node) => node.children);
  if ((count += below.length) > 60) break;
  for (const node of level) node.open = true;
  level = below;
}
filterTree();
reveal(tensors.find((tensor) => tensor.flagged)?.node ?? root);
drawAll();
new ResizeObserver(drawAll).observe(byId("treemap"));
