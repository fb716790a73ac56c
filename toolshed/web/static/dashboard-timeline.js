// One tool's timeline: its queue's length on top, then a lane for each replica. Times are the server's.
import { count, el, fill, seconds } from "./dom.js";

export const STATES = ["starting", "available", "running", "dead"];
const QUEUE = 26; // heights in CSS pixels
const GAP = 2;
const LEAST_DEATH = 4; // a replica is replaced at once, so its death has hardly any length

/** The page's colours, which a canvas cannot read by itself. */
export function palette(root) {
  const probe = root.appendChild(el("i"));
  const read = (name) => {
    probe.style.color = `var(--${name})`;
    return [name, getComputedStyle(probe).color];
  };
  const colours = Object.fromEntries([...STATES, "queue", "line", "faint", "panel"].map(read));
  probe.remove();
  return colours;
}

export class Timeline {
  /** `pool` has `spans`, `open` and `samples`, and is kept up to date by the page. */
  constructor(pool) {
    this.pool = pool;
    this.tip = el("div", { class: "tip", hidden: true });
    this.canvas = el("canvas", {
      role: "img",
      pointermove: (event) => this.#point({ x: event.offsetX, y: event.offsetY }),
      pointerleave: () => this.#point(null),
    });
    this.node = el("div", { class: "timeline" }, this.canvas, this.tip);
  }

  draw(from, to, ticks, colours) {
    const { canvas, pool } = this;
    const spans = [...pool.spans, ...pool.open].filter((span) => (span.end ?? to) >= from && span.start <= to);
    const lanes = 1 + spans.reduce((most, span) => Math.max(most, span.slot), 0);
    const pitch = Math.max(4, Math.min(20, Math.floor(160 / lanes)));
    const [width, height] = [canvas.clientWidth, QUEUE + GAP + lanes * pitch];
    const size = { width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio) };
    if (canvas.width !== size.width || canvas.height !== size.height) {
      Object.assign(canvas, size).style.height = `${height}px`;
    }
    const pen = canvas.getContext("2d");
    const x = (time) => ((time - from) / (to - from)) * width;
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.clearRect(0, 0, width, height);
    pen.fillStyle = colours.line;
    for (let tick = 0; tick < ticks; tick++) pen.fillRect(Math.round((tick * width) / ticks), 0, 1, height);

    const samples = pool.samples.filter((sample) => sample.at >= from && sample.at - sample.seconds <= to);
    drawQueue(pen, samples, x, colours);
    const bars = spans.map((span) => {
      const [left, right] = [x(span.start), x(span.end ?? to)];
      const bar = { span, left, right, top: QUEUE + GAP + span.slot * pitch, height: pitch - GAP };
      return span.state === "dead" ? { ...bar, left: Math.min(left, right - LEAST_DEATH) } : bar;
    });
    drawBars(pen, bars, colours);
    this.drawn = { bars, samples, x, to, width };
    this.#point(this.pointer);
    const replicas = pool.open.filter((span) => span.end == null).map((span) => `replica ${span.slot} is ${span.state}`);
    canvas.ariaLabel = `Timeline of ${pool.name}: ${replicas.join(", ")}`;
  }

  #point(pointer) {
    this.pointer = pointer;
    const lines = pointer && this.drawn && this.#describe(pointer);
    this.tip.hidden = !lines;
    if (!lines) return;
    fill(this.tip, el("b", {}, lines[0]), lines.slice(1).map((line) => line && el("p", {}, line)));
    this.tip.style.left = `${Math.max(0, Math.min(pointer.x + 12, this.drawn.width - this.tip.offsetWidth))}px`;
    this.tip.style.top = `${pointer.y + 16}px`;
  }

  #describe({ x, y }) {
    if (y < QUEUE) {
      const sample = this.drawn.samples.find((each) => this.drawn.x(each.at) >= x);
      return sample && [`${sample.queued.toFixed(1)} queued`, `${count(sample.calls)} answered in ${seconds(sample.seconds)}`,
        sample.faults > 0 && `${count(sample.faults)} of them with a fault`];
    }
    const lane = this.drawn.bars.filter((bar) => y >= bar.top && y < bar.top + bar.height + GAP);
    const under = (bar, margin) => x >= bar.left - margin && x <= bar.right + margin;
    const span = (lane.find((bar) => bar.span.state === "dead" && under(bar, 6)) ?? lane.find((bar) => under(bar, 0)))?.span;
    if (!span) return null;
    const length = span.state === "dead" ? "" : ` for ${seconds((span.end ?? this.drawn.to) - span.start)}`;
    const calls = span.calls > 0 && `${count(span.calls)} ${span.calls === 1 ? "call" : "calls"}`;
    return [`Replica ${span.slot}: ${span.state}${length}`, [cause(span), calls].filter(Boolean).join(", "), span.node];
  }
}

/** A traceback's last line is the one that says what happened. */
export const cause = (span) => span.detail.trim().split("\n").at(-1).slice(0, 300);

function drawQueue(pen, samples, x, colours) {
  const peak = samples.reduce((most, sample) => Math.max(most, sample.queued), 0);
  const y = (queued) => QUEUE - (queued / Math.max(4, peak)) * (QUEUE - 2);
  if (peak > 0) {
    pen.beginPath();
    pen.moveTo(x(samples[0].at - samples[0].seconds), QUEUE);
    for (const sample of samples) pen.lineTo(x(sample.at - sample.seconds / 2), y(sample.queued));
    pen.lineTo(x(samples.at(-1).at), y(samples.at(-1).queued));
    pen.lineTo(x(samples.at(-1).at), QUEUE);
    Object.assign(pen, { fillStyle: colours.queue }).fill();
  }
  pen.fillStyle = colours.dead;
  for (const sample of samples.filter((each) => each.faults)) {
    pen.beginPath();
    pen.arc(x(sample.at - sample.seconds / 2), QUEUE - 6, 3, 0, 2 * Math.PI);
    pen.fill();
  }
}

/** A span of many short runs is as strong in colour as the replica was busy. */
function drawBars(pen, bars, colours) {
  const snap = (value) => Math.round(value * devicePixelRatio) / devicePixelRatio;
  const paint = ({ left, right, top, height }, colour, alpha = 1) => {
    Object.assign(pen, { fillStyle: colour, globalAlpha: alpha });
    pen.fillRect(snap(left), top, snap(right) - snap(left), height);
  };
  for (const bar of bars) paint(bar, colours[bar.span.state === "starting" ? "starting" : "available"]);
  for (const bar of bars.filter(({ span }) => span.state === "running")) {
    const { span, left, right } = bar;
    const busy = span.idle ? 1 - span.idle / ((span.end ?? Infinity) - span.start) : 1;
    const end = right - left > 5 && span.end != null ? right - 1 : Math.max(right, left + 1);
    paint({ ...bar, right: end }, colours.running, 0.3 + 0.7 * busy);
  }
  pen.globalAlpha = 1;
  for (const bar of bars.filter(({ span }) => span.state === "dead")) {
    paint(bar, colours.dead);
    if (bar.height >= 12) drawCross(pen, bar.left + LEAST_DEATH / 2, bar.top + bar.height / 2, bar.height / 2, colours);
  }
}

function drawCross(pen, x, y, radius, colours) {
  const arm = radius * 0.38;
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fill();
  Object.assign(pen, { strokeStyle: colours.panel, lineWidth: 1.8, lineCap: "round" });
  pen.stroke(new Path2D(`M${x - arm} ${y - arm}l${2 * arm} ${2 * arm}m0 ${-2 * arm}l${-2 * arm} ${2 * arm}`));
}
