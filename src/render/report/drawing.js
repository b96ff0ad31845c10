// Elements, numbers and canvases. Text from a checkpoint reaches the page only through element(),
// textContent and fillText(), never as markup.

const byId = (id) => document.getElementById(id);

/** Escapes control characters, direction overrides and stray bytes, which JSON passes on. */
const printable = (text) =>
  text.replace(/[\p{Cc}\p{Cs}\p{Bidi_Control}]/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** Children that are empty or false are left out. */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter(Boolean).map((child) => (child instanceof Node ? child : printable(child))));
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
const counted = (count, noun) => `${withCommas(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Elements for facts given as `[label, value, alarming]`. Facts without a value are left out. */
function factsOf(facts) {
  return facts
    .filter(([, value]) => value)
    .map(([label, value, alarming]) =>
      element("div", alarming ? "alarm" : "", element("dt", "", label), element("dd", "", value)),
    );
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

/** A list of the first `most` items, which ends in the number of the others. */
function listOf(items, most, contentOf) {
  const rest = items.length > most && element("li", "dim", `and ${withCommas(items.length - most)} more`);
  return element("ul", "", ...items.slice(0, most).map((item) => element("li", "", ...contentOf(item))), rest);
}
