// Building a page. Data reaches it only as text nodes and as attributes that cannot run code.
// A run's report and the web app share this file, views.js and base.css.

const present = (children) => children.flat(Infinity).filter((child) => child !== false && child != null && child !== "");

// A function is an event's listener. `style` is an object, since the pages' policy forbids the attribute.
function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (name === "style") Object.entries(value).forEach(([key, part]) => node.style.setProperty(key, part));
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  return fill(node, children);
}

/** Replace a node's children. Lists are flattened, and false and null are left out. */
export function fill(node, ...children) {
  node.replaceChildren(...present(children));
  return node;
}
export const el = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const shown = (value) => (value == null ? "–" : typeof value === "object" ? JSON.stringify(value) : String(value));
export const count = (number) => number.toLocaleString("en");
export const seconds = (time) => (time < 1 ? `${Math.round(time * 1000)} ms` : `${time.toFixed(1)} s`);
export const badge = (text, tone) => (text ? el("span", { class: `badge ${tone || "faint"}` }, text) : null);
export const outcomeBadge = (outcome) =>
  badge(outcome, { ok: "good", no_result: "faint", bad_call: "warn" }[outcome] ?? "bad");
