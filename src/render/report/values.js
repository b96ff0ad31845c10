// The view of a checkpoint's values, alone or against those of another.

const brief = (text) => {
  const number = Number(Number(text).toPrecision(4));
  return number !== 0 && Math.abs(number) < 1e-4 ? number.toExponential() : String(number);
};

function histogramOf(tensor) {
  const svg = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const bars = [...tensor.histogram].map((digit, bin) => `M${bin} 35h.9v-${parseInt(digit, 36)}h-.9z`);
  const picture = svg("svg");
  picture.setAttribute("viewBox", `0 0 ${bars.length} 35`);
  picture.setAttribute("preserveAspectRatio", "none");
  picture.appendChild(svg("path")).setAttribute("d", bars.join(""));
  return picture;
}

/** Labels that differ only in numbers get the same hue, which is never the red of a warning. */
function hueOf(node) {
  let hash = 0;
  for (const c of node.label.replace(/\d+/g, "")) hash = (hash * 31 + c.codePointAt(0)) % 9973;
  return 140 + (hash % 130);
}

function valueFactsOf(tensor) {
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

function notFiniteOf({ tensor, flagged }) {
  if (!tensor) return `${withCommas(flagged)} not finite`;
  return [tensor.nan && "NaN", tensor.inf && "Inf"].filter(Boolean).join(", ");
}

function distanceOf(node) {
  const pill = element("span", "pill", node.moved ? briefChange(node.moved) : "same");
  [pill.style.background, pill.style.color] = heatOf(node.moved);
  return pill;
}

function valuesView() {
  const isComparison = data.other !== undefined;
  const onlyOther = data.onlyOther ?? [];
  for (const tensor of tensors) {
    const [min, max, mean, std, nan = 0, inf = 0, zeros, histogram] = tensor.fields;
    const change = changes.get(tensor.name);
    Object.assign(tensor, { min, max, mean, std, nan, inf, zeros, histogram, change });
    forEachAncestor(tensor, (node) => {
      node.flagged += nan + inf > 0 ? 1 : 0;
      node.moved = Math.max(node.moved ?? 0, change?.relative ?? 0);
    });
  }
  const movement = isComparison ? movementGrid() : null;
  byId("flagged-filter").hidden = false;
  byId("movement").hidden = byId("changed-filter").hidden = !isComparison;

  const totalsOf = (node) => [...sizesOf(node), ["with NaN or Inf", withCommas(node.flagged), node.flagged > 0]];
  return {
    title: data.path || "Checkpoint",
    subtitle: [data.format, isComparison && `compared with ${data.other || "another"}`].filter(Boolean).join(", "),
    totals: [
      ...totalsOf(root),
      ["changed", isComparison && withCommas(changes.size)],
      ["only in the other", onlyOther.length && withCommas(onlyOther.length)],
    ],
    first: tensors.find((tensor) => tensor.node.flagged),
    startsOpen: () => true,
    filters: () =>
      [
        byId("only-flagged").checked && ((tensor) => tensor.node.flagged),
        byId("only-changed").checked && ((tensor) => tensor.change),
      ].filter(Boolean),
    cellsOf: (node) => [
      node.flagged > 0 && element("span", "flag", notFiniteOf(node)),
      element("span", "dim", kindOf(node)),
      element("span", "spark", node.tensor?.histogram && histogramOf(node.tensor)),
      element("span", "size", humanBytes(node.bytes)),
      isComparison && distanceOf(node),
    ],
    colorsOf: (node) => (node.flagged ? ["#d42a3c", "#fff"] : [`hsl(${hueOf(node)} 55% 76%)`, "#1d2330"]),
    detailsOf: (node) => (node.tensor ? valueFactsOf(node.tensor) : [element("dl", "", ...factsOf(totalsOf(node)))]),
    overview: () =>
      onlyOther.length === 0
        ? [element("p", "", "Choose a tensor to see its values.")]
        : [
            element("p", "", `Only in ${data.other}: ${withCommas(onlyOther.length)}`),
            listOf(onlyOther, 1000, (name) => [name]),
          ],
    draw: () => movement && drawMovement(movement),
  };
}
