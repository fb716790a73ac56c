// The parts of a record. `source` maps an image's reference to its URL.
import { badge, el, fill, outcomeBadge, seconds, shown, svg } from "./dom.js";

let filters = 0;
function drawn(mark, { width, height }, source) {
  if (mark.kind === "mask") {
    const id = `tint${filters++}`;
    const [r, g, b] = [1, 3, 5].map((at) => parseInt(mark.color.slice(at, at + 2), 16) / 255);
    // A tint alone can pass for the object's own colour, so the mask also gets a white and a black outline.
    const inColor = (red, green, blue, alpha) => `0 0 0 0 ${red} 0 0 0 0 ${green} 0 0 0 0 ${blue} 0 0 0 ${alpha} 0`;
    const outline = (result, grey, widths) => [
      svg("feMorphology", { in: "inside", operator: "dilate", radius: (widths * Math.max(width, height)) / 200 }),
      svg("feComposite", { in2: "inside", operator: "out" }),
      svg("feColorMatrix", { values: inColor(grey, grey, grey, 1), result })];
    return [
      svg("filter", { id, "color-interpolation-filters": "sRGB" },
        svg("feColorMatrix", { values: `${"0 ".repeat(15)}8 0 0 0 -3.5`, result: "inside" }),
        svg("feColorMatrix", { values: inColor(r, g, b, 0.35), result: "tint" }),
        outline("outer", 0, 2), outline("inner", 1, 1),
        svg("feMerge", {}, ["outer", "inner", "tint"].map((layer) => svg("feMergeNode", { in: layer })))),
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

export function picture({ image, marks = [], title }, source) {
  if (!image) return el("div", { class: "frame" }, "No picture");
  const error = (event) => event.target.replaceWith("This picture is in the run's blobs folder");
  return el("div", { class: "frame" },
    el("img", { src: source(image), alt: title, loading: "lazy", error }),
    marks.length > 0 &&
      svg("svg", { viewBox: `0 0 ${image.width} ${image.height}` }, marks.map((mark) => drawn(mark, image, source))));
}

export function table({ header, rows, note }) {
  // Headings and lists of words may wrap, so that a wide table fits beside a picture. Numbers stay on one line.
  const style = (tag, cell) => (tag === "th" || /[a-z], [a-z]/.test(cell) ? { "white-space": "normal" } : {});
  const line = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, { style: style(tag, cell) }, shown(cell))));
  return [
    el("div", { class: "scroll" }, el("table", {}, line("th", header), rows.map((row) => line("td", row)))),
    note ? el("p", { class: "faint" }, note) : null,
  ];
}

/** An exception's traceback, which the record keeps and the model never saw. */
export const traceback = (text) => text && el("details", { class: "traceback", open: true },
  el("summary", { class: "faint" }, "Traceback (not shown to the model)"), el("pre", {}, text));

export function trajectory({ messages = [], turns = [], calls = [], images = [] }, source) {
  const step = (title, open, aside, ...body) =>
    el("details", { class: "step", open }, el("summary", {}, title, aside), body);
  const pictures = (indices = []) =>
    indices.map((at) => images[at] && el("img", { src: source(images[at]), alt: `image ${at}`, loading: "lazy" }));
  const text = (words, style = "") => (words ? el("div", { class: `text ${style}` }, words) : null);
  const call = (made) => {
    const cost = made.source === "computed" ? seconds(made.run_s) : made.source;
    const served = made.attempts !== 0 && `queued ${seconds(made.queue_s ?? 0)}${made.node ? ` · on ${made.node}` : ""}`;
    const aside = el("span", { class: "faint" }, `call ${calls.indexOf(made) + 1} · ${cost}`);
    return step(made.name, turns.length > 0 || Boolean(made.traceback), [outcomeBadge(made.outcome), aside],
      el("pre", { class: "faint" }, shown(made.arguments)), el("pre", {}, made.text), pictures(made.images),
      traceback(made.traceback),
      served && el("p", { class: "faint" }, served));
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

export function legend(marks = []) {
  const colors = new Map(marks.filter((mark) => mark.label).map((mark) => [mark.label, mark.color]));
  return colors.size > 0 && el("div", { class: "legend" }, [...colors].map(([label, color]) =>
    el("span", {}, el("i", { style: { "background-color": color } }), label)));
}

export const facts = (fields) =>
  el("dl", {}, Object.entries(fields).map(([name, value]) => [el("dt", {}, name), el("dd", {}, shown(value))]));

export const figures = (stats) => el("div", { class: "stats" }, stats.map(({ label, value, tone }) =>
  el("div", { class: "stat" }, el("span", { class: "faint" }, label), el("b", { class: tone }, shown(value)))));

/** A card's badge, and its score where the page has one. */
export const verdict = (card) => [
  card.score != null && el("span", { class: "score" }, card.score.toFixed(2)), badge(card.badge, card.tone)];

export const cardButton = (card, source, click, ...more) =>
  el("button", { class: "card", click }, picture(card, source),
    el("div", { class: "words" },
      el("div", { class: "row" }, el("b", { title: card.title }, el("bdi", {}, card.title)), verdict(card)),
      el("p", { class: "faint" }, card.caption), more));

/** All that stands beside an opened card's picture. */
export const cardDetails = (card, source) => [
  card.error && el("p", { class: "warning" }, card.error),
  traceback(card.traceback),
  legend(card.marks),
  facts(card.fields),
  card.table && [el("h3", {}, card.table.title), table(card.table)],
  trajectory(card, source),
];

/** A dialog that steps through `size()` cards. `load(position)` gives one with its details. */
export function recordViewer(source, load, size, actions = () => null) {
  let opened = 0;
  const dialog = el("dialog", { class: "record",
    click: (event) => event.target === dialog && dialog.close(),
    keydown: ({ key }) => open(opened + ({ ArrowLeft: -1, ArrowRight: 1 }[key] ?? NaN)) });
  async function open(position) {
    if (!(position >= 0 && position < size())) return;
    opened = position;
    const card = await load(position);
    if (opened !== position) return;
    const close = el("button", { click: () => dialog.close() }, "Close");
    fill(dialog,
      el("div", { class: "row" }, el("h2", {}, card.title), verdict(card), actions(card),
        el("button", { click: () => open(position - 1), disabled: position === 0, "aria-label": "Previous" }, "←"),
        el("button", { click: () => open(position + 1), disabled: position + 1 >= size(), "aria-label": "Next" }, "→"),
        close),
      picture(card, source),
      el("div", { class: "side" }, cardDetails(card, source)));
    if (!dialog.open) dialog.showModal();
    close.focus();
  }
  return { dialog, open };
}
