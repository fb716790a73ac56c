// The middle of the Playground: an image to click on, or a point cloud to turn.
import { getBytes } from "./api.js";
import { el, fill } from "./dom.js";
import { COLOURS, Viewer } from "./playground-viewer.js";

const LEAST_DRAG = 0.01;
const percent = (fraction) => `${fraction * 100}%`;

export class Picture {
  /** `onPlace` gets one point, or a dragged box's two corners, in fractions of the image. */
  constructor(onPlace) {
    this.image = el("img", { alt: "The chosen image", draggable: "false" });
    this.marks = el("div", { class: "marks" });
    this.node = el("div", {
      class: "picture",
      pointerdown: (event) => {
        if (event.button || !this.kind) return;
        this.node.setPointerCapture(event.pointerId);
        this.corner = this.#at(event);
      },
      pointermove: (event) => this.corner && this.kind === "box" && this.mark("box", this.#box(event)),
      pointercancel: () => (this.corner = null),
      pointerup: (event) => {
        if (!this.corner) return;
        const box = this.#box(event);
        this.corner = null;
        if (this.kind !== "box") onPlace([this.#at(event)]);
        else if ([0, 1].every((axis) => box[1][axis] - box[0][axis] > LEAST_DRAG)) onPlace(box);
      },
    }, this.image, this.marks);
  }

  show({ url, width, height }) {
    if (this.image.getAttribute("src") !== url) this.image.src = url;
    this.node.style.setProperty("--shape", width / height);
  }

  /** `kind` is what a click gives now, if anything. */
  mark(kind, points) {
    this.kind = kind;
    this.node.classList.toggle("picking", Boolean(kind));
    const place = ([x, y]) => ({ left: percent(x), top: percent(y) });
    if (kind !== "box") return fill(this.marks, points.map((point) => el("i", { class: "point", style: place(point) })));
    const [from, to] = points;
    fill(this.marks, to && el("i", { class: "box", style: { ...place(from), width: percent(to[0] - from[0]), height: percent(to[1] - from[1]) } }));
  }

  #at({ clientX, clientY }) {
    const { left, top, width, height } = this.node.getBoundingClientRect();
    return [(clientX - left) / width, (clientY - top) / height].map((value) => Math.max(0, Math.min(0.999, value)));
  }

  #box(event) {
    const other = this.#at(event);
    return [Math.min, Math.max].map((choose) => other.map((value, axis) => choose(value, this.corner[axis])));
  }
}

export class Space {
  constructor(signal) {
    const canvas = el("canvas", { tabindex: 0, role: "img", "aria-label": "The point cloud. Arrow keys turn it; + and - zoom." });
    this.viewer = new Viewer(canvas);
    this.shapes = el("div", { class: "shapes" });
    this.node = el("div", { class: "space" }, canvas, this.shapes);
    this.signal = signal;
    signal.addEventListener("abort", () => this.viewer.close());
  }

  async show(bench, { id, view, shapes }) {
    const visit = (shape) => el("button", { title: "Turn about this", click: () => this.viewer.visit(shape) },
      el("i", { style: { background: COLOURS[shape.kind] } }), shape.label);
    fill(this.shapes, shapes.map(visit), el("button", { click: () => this.viewer.home() }, "Whole scene"));
    this.viewer.setShapes(shapes);
    if (this.id === id) return;
    this.id = id;
    const bytes = await getBytes(`playground/${bench}/scenes/${id}`, { signal: this.signal }).catch((error) => {
      this.id = null;
      throw error;
    });
    if (this.id === id) this.viewer.setCloud(view, bytes);
  }
}
