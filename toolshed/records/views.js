// The parts of a record. `source` maps an image's reference to its URL.
import { el, outcomeBadge, seconds, shown, svg } from "./dom.js";

let filters = 0;
function drawn(mark, { width, height }, source) {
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

export function picture({ image, marks = [], title }, source) {
  if (!image) return el("div", { class: "frame" }, "No picture");
  const error = (event) => event.target.replaceWith("This picture is in the run's blobs folder");
  return el("div", { class: "frame" },
    el("img", { src: source(image), alt: title, loading: "lazy", error }),
    marks.length > 0 &&
      svg("svg", { viewBox: `0 0 ${image.width} ${image.height}` }, marks.map((mark) => drawn(mark, image, source))));
}

export function table({ header, rows, note }) {
  const line = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, shown(cell))));
  return [
    el("div", { class: "scroll" }, el("table", {}, line("th", header), rows.map((row) => line("td", row)))),
    note ? el("p", { class: "faint" }, note) : null,
  ];
}

export function trajectory({ messages = [], turns = [], calls = [], images = [] }, source) {
  const step = (title, open, aside, ...body) =>
    el("details", { class: "step", open }, el("summary", {}, title, aside), body);
  const pictures = (indices = []) =>
    indices.map((at) => images[at] && el("img", { src: source(images[at]), alt: `image ${at}`, loading: "lazy" }));
  const text = (words, style = "") => (words ? el("div", { class: `text ${style}` }, words) : null);
  const call = (made) => {
    const cost = made.source === "computed" ? seconds(made.run_s) : made.source;
    const served = `queued ${seconds(made.queue_s)}${made.node ? ` · on ${made.node}` : ""}`;
    return step(made.name, turns.length > 0, [outcomeBadge(made.outcome), el("span", { class: "faint" }, cost)],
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

export function legend(marks = []) {
  const colors = new Map(marks.filter((mark) => mark.label).map((mark) => [mark.label, mark.color]));
  return colors.size > 0 && el("div", { class: "legend" }, [...colors].map(([label, color]) =>
    el("span", {}, el("i", { style: { "background-color": color } }), label)));
}

export const facts = (fields) =>
  el("dl", {}, Object.entries(fields).map(([name, value]) => [el("dt", {}, name), el("dd", {}, shown(value))]));

export const figures = (stats) => el("div", { class: "stats" }, stats.map(({ label, value, tone }) =>
  el("div", { class: "stat" }, el("span", { class: "faint" }, label), el("b", { class: tone }, shown(value)))));
