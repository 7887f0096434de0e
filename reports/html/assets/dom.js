// Builds elements and phrases. Job text only ever becomes a text node: nothing here parses markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter((child) => child !== false && child != null && child !== ""));
  return node;
}

/** As in h("p.note", {id: "x"}, "text", child). The attributes are optional, and false or null children are left out. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const node = fill(document.createElement(tag), attributes, children);
  node.classList.add(...classes);
  return node;
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** A box that scrolls sideways, by keyboard too. */
function scroller(label, ...children) {
  return h("div.scroller", { tabindex: 0, role: "group", "aria-label": label }, children);
}

function disclosure(summary, body, open = false) {
  return h("details", { open }, h("summary", summary), body);
}

const countOf = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const capitalise = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const lessFolder = (place) => place.split("/").at(-1);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// A set of ranks is a sorted list of [first, last].

const countRanks = (ranges) => ranges.reduce((count, [first, last]) => count + last - first + 1, 0);

function describeRanks(ranges) {
  const MOST_RUNS = 6;
  const runs = ranges.slice(0, MOST_RUNS).map(([first, last]) => (first === last ? first : `${first}-${last}`));
  const more = ranges.length > MOST_RUNS ? ` and ${countRanks(ranges.slice(MOST_RUNS))} more` : "";
  return `${countRanks(ranges) === 1 ? "rank" : "ranks"} ${runs.join(", ")}${more}`;
}

function uniteRanks(sets) {
  const united = [];
  for (const [first, last] of sets.flat().sort((a, b) => a[0] - b[0])) {
    const previous = united.at(-1);
    if (previous && first <= previous[1] + 1) previous[1] = Math.max(previous[1], last);
    else united.push([first, last]);
  }
  return united;
}

function describeDuration(microseconds) {
  if (microseconds < 1000) return `${Math.round(microseconds)} µs`;
  const [value, unit] = microseconds < 1e6 ? [microseconds / 1e3, "ms"] : [microseconds / 1e6, "s"];
  return `${value.toFixed(value < 10 ? 2 : value < 100 ? 1 : 0)} ${unit}`;
}
