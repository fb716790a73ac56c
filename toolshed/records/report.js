"use strict";
// Data reaches the page only as text nodes and as attributes that cannot run code.
const PAGE = 48;
const blocks = (kind) => [...document.querySelectorAll(`script.${kind}`)];
const head = JSON.parse(blocks("head")[0].textContent);
const cards = blocks("cards").flatMap((block) => JSON.parse(block.textContent));
cards.forEach((card, index) => (card.index = index));
let matches = cards;
let first = 0;
let opened = 0;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat(3).filter((child) => child !== false && child != null));
  return node;
}
const el = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const shown = (value) => (value == null ? "–" : typeof value === "object" ? JSON.stringify(value) : String(value));
const count = (number) => number.toLocaleString("en");
const badge = (text, tone) => (text ? el("span", { class: `badge ${tone || "faint"}` }, text) : null);
const seconds = (time) => (time < 1 ? `${Math.round(time * 1000)} ms` : `${time.toFixed(1)} s`);

function source(ref) {
  if (!/^blobs\/[0-9a-f]+\.(png|jpg)$/.test(ref.blob)) return null;
  return document.getElementById(ref.blob)?.textContent ?? ref.blob;
}

let filters = 0;
function drawn(mark, { width, height }) {
  if (mark.kind === "mask") {
    const id = `tint${filters++}`;
    const [r, g, b] = [1, 3, 5].map((at) => parseInt(mark.color.slice(at, at + 2), 16) / 255);
    const values = `0 0 0 0 ${r} 0 0 0 0 ${g} 0 0 0 0 ${b} .5 0 0 0 0`;
    return [
      svg("filter", { id, "color-interpolation-filters": "sRGB" }, svg("feColorMatrix", { values })),
      svg("image", { href: source(mark.image), width, height, preserveAspectRatio: "none", filter: `url(#${id})` }),
    ];
  }
  const points = mark.points.map(([x, y]) => [x * width, y * height]);
  const pen = { "vector-effect": "non-scaling-stroke", "stroke-width": 2, "stroke-linejoin": "round" };
  if (mark.kind === "points") {
    const r = Math.max(width, height) / 90;
    return points.map(([cx, cy]) => svg("circle", { cx, cy, r, fill: mark.color, stroke: "#fff", ...pen }));
  }
  const closed = mark.kind === "polygon";
  const paint = { stroke: mark.color, fill: closed ? mark.color : "none", "fill-opacity": 0.15 };
  return svg(closed ? "polygon" : "polyline", { points: points.join(" "), ...paint, ...pen });
}

function picture({ image, marks = [], title }) {
  if (!image) return el("div", { class: "frame" }, "No picture");
  const error = (event) => event.target.replaceWith("This picture is in the run's blobs folder");
  return el("div", { class: "frame" },
    el("img", { src: source(image), alt: title, loading: "lazy", error }),
    marks.length > 0 &&
      svg("svg", { viewBox: `0 0 ${image.width} ${image.height}` }, marks.map((mark) => drawn(mark, image))));
}

function table({ header, rows, note }) {
  const line = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, shown(cell))));
  return [
    el("div", { class: "scroll" }, el("table", {}, line("th", header), rows.map((row) => line("td", row)))),
    note ? el("p", { class: "faint" }, note) : null,
  ];
}

function trajectory({ messages = [], turns = [], calls = [], images = [] }) {
  const step = (title, open, aside, ...body) =>
    el("details", { class: "step", open }, el("summary", {}, title, aside), body);
  const pictures = (indices = []) =>
    indices.map((at) => images[at] && el("img", { src: source(images[at]), alt: `image ${at}`, loading: "lazy" }));
  const text = (words, style = "") => (words ? el("div", { class: `text ${style}` }, words) : null);
  const call = (made) => {
    const tone = { ok: "good", no_result: "faint", bad_call: "warn" }[made.outcome] ?? "bad";
    const cost = made.source === "computed" ? seconds(made.run_s) : made.source;
    const served = `queued ${seconds(made.queue_s)}${made.node ? ` · on ${made.node}` : ""}`;
    return step(made.name, turns.length > 0, [badge(made.outcome, tone), el("span", { class: "faint" }, cost)],
      el("pre", { class: "faint" }, shown(made.arguments)), el("pre", {}, made.text), pictures(made.images),
      el("p", { class: "faint" }, served));
  };
  const steps = [
    messages.map((said) => step(said.role, said.role !== "system", null, text(said.text), pictures(said.images))),
    turns.map((turn, at) => [
      step(`Model, turn ${at + 1}`, true, el("span", { class: "faint" }, seconds(turn.ended_at - turn.started_at)),
        text(turn.reasoning, "faint"), text(turn.text)),
      calls.filter((made) => made.turn === at).map(call),
    ]),
    calls.filter((made) => !(made.turn < turns.length)).map(call),
  ].flat(3);
  return steps.length ? [el("h3", {}, "Trajectory"), steps] : null;
}

async function details({ index }) {
  const packed = blocks("details")[Math.floor(index / head.block)].textContent;
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return (await new Response(unpacked).json())[index % head.block];
}

const dialog = el("dialog", { click: (event) => event.target === dialog && dialog.close() });
async function openCard(position) {
  const card = matches[position];
  if (!card) return;
  opened = position;
  const inside = await details(card);
  if (opened !== position) return;
  const legend = new Map((card.marks ?? []).filter((mark) => mark.label).map((mark) => [mark.label, mark.color]));
  const swatch = (color) => {
    const dot = el("i", {});
    dot.style.backgroundColor = color;
    return dot;
  };
  dialog.replaceChildren(
    el("div", { class: "row" }, el("h2", {}, card.title), badge(card.badge, card.tone),
      el("button", { click: () => openCard(position - 1), disabled: position === 0, "aria-label": "Previous" }, "←"),
      el("button", { click: () => openCard(position + 1), disabled: !matches[position + 1], "aria-label": "Next" }, "→"),
      el("button", { click: () => dialog.close(), autofocus: true }, "Close")),
    picture(card),
    el("div", { class: "side" },
      inside.error && el("p", { class: "warning" }, inside.error),
      legend.size > 0 &&
        el("div", { class: "legend" }, [...legend].map(([label, color]) => el("span", {}, swatch(color), label))),
      el("dl", {}, Object.entries(inside.fields).map(([name, value]) => [el("dt", {}, name), el("dd", {}, shown(value))])),
      inside.table && [el("h3", {}, inside.table.title), table(inside.table)],
      trajectory(inside)));
  if (!dialog.open) dialog.showModal();
}
document.addEventListener("keydown", ({ key }) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (dialog.open && step) openCard(opened + step);
});

const grid = el("div", { class: cards.length <= 4 ? "grid few" : "grid" });
const range = el("span", { class: "faint", "aria-live": "polite" });
const back = el("button", { click: () => show(first - PAGE), "aria-label": "Previous page" }, "←");
const forward = el("button", { click: () => show(first + PAGE), "aria-label": "Next page" }, "→");
function show(from) {
  first = from;
  const page = matches.slice(first, first + PAGE);
  grid.replaceChildren(...page.map((card, at) =>
    el("button", { class: "card", click: () => openCard(first + at) }, picture(card),
      el("div", { class: "words" },
        el("div", { class: "row" }, el("b", { title: card.title }, card.title), badge(card.badge, card.tone)),
        el("p", { class: "faint" }, card.caption)))));
  range.textContent = page.length
    ? `${count(first + 1)}–${count(first + page.length)} of ${count(matches.length)}` : "Nothing matches";
  back.disabled = first === 0;
  forward.disabled = first + PAGE >= matches.length;
  back.hidden = forward.hidden = cards.length <= PAGE;
}

const facets = new Map();
for (const card of cards) {
  for (const [name, values] of Object.entries(card.facets ?? {})) {
    const tally = facets.get(name) ?? facets.set(name, new Map()).get(name);
    for (const value of new Set([values].flat().map(shown))) tally.set(value, (tally.get(value) ?? 0) + 1);
  }
}
const search = el("input", { type: "search", placeholder: "Search", "aria-label": "Search", input: narrow });
const menus = [...facets].filter(([, tally]) => tally.size > 0).map(([name, tally]) =>
  el("select", { name, "aria-label": name, change: narrow }, el("option", {}, `${name}: all`),
    [...tally.keys()].sort().map((value) => el("option", { value }, `${value} (${count(tally.get(value))})`))));
function narrow() {
  const words = search.value.toLowerCase();
  const chosen = menus.filter((menu) => menu.selectedIndex > 0);
  matches = cards.filter((card) =>
    chosen.every((menu) => [card.facets?.[menu.name] ?? []].flat().map(shown).includes(menu.value)) &&
    `${card.title} ${card.caption ?? ""}`.toLowerCase().includes(words));
  show(0);
}

document.title = head.title;
fill(document.body, {}, [
  el("h1", {}, head.title),
  el("p", { class: "faint" }, head.about),
  head.warning ? el("p", { class: "warning", role: "alert" }, head.warning) : null,
  el("div", { class: "stats" }, head.stats.map(({ label, value, tone }) =>
    el("div", { class: "stat" }, el("span", { class: "faint" }, label), el("b", { class: tone }, shown(value))))),
  el("div", { class: "panels" }, head.tables.map((one) =>
    el("details", { class: "panel", open: !one.folded }, el("summary", {}, one.title), table(one)))),
  head.notes.map((note) => el("p", { class: "faint" }, note)),
  el("div", { class: "bar" }, search, menus, range, back, forward),
  grid,
  dialog,
]);
show(0);
