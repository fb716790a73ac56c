// A point cloud with boxes and grasps, drawn into a 2D canvas with a depth buffer, so it needs no WebGL.
// Coordinates are the camera's: metres, x right, y down, z forward.

const FOCAL = 1.35; // times the canvas's shorter side
const NEAR = 0.02;
const MOST_PIXELS = 2.4e6;
const LARGEST_DOT = 9;
const PIECES = 24; // of each line, each tested against the cloud
const HOME = { yaw: -0.42, pitch: 0.2 };
const HOME_ABOVE = { yaw: -0.42, pitch: 0.6 }; // for a scene that knows which way is up
const KEYS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
export const COLOURS = { box: "#ffb020", grasp: "#19e3f5", place: "#ff5fa8", camera: "#ff7a1a" };

export class Viewer {
  constructor(canvas) {
    this.canvas = canvas;
    this.shapes = [];
    this.resizing = new ResizeObserver(() => this.redraw());
    this.resizing.observe(canvas);
    canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
    canvas.addEventListener("pointermove", (event) => this.#drag(event));
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    canvas.addEventListener("dblclick", () => this.home());
    canvas.addEventListener("wheel", (event) => this.#zoom(event, Math.sign(event.deltaY)), { passive: false });
    canvas.addEventListener("keydown", (event) => this.#key(event));
  }

  close() {
    this.resizing.disconnect();
  }

  setCloud(view, buffer) {
    this.view = view;
    this.points = new Float32Array(buffer, 0, view.points * 3);
    const rgb = new Uint8Array(buffer, view.points * 12);
    const rgba = new Uint8Array(view.points * 4).fill(255);
    for (let i = 0; i < rgb.length; i++) rgba[i + Math.floor(i / 3)] = rgb[i];
    this.colours = new Uint32Array(rgba.buffer);
    this.home();
  }

  setShapes(shapes) {
    this.shapes = shapes;
    this.redraw();
  }

  home() {
    if (this.view) this.#look({ ...(this.view.level ? HOME_ABOVE : HOME), target: [...this.view.centre], distance: this.view.size * 1.1 });
  }

  /** Move up to a shape, and turn about it from now on. */
  visit(shape) {
    const ends = shape.lines.flat();
    const target = [0, 1, 2].map((axis) => ends.reduce((sum, end) => sum + end[axis], 0) / ends.length);
    const radius = Math.max(...ends.map((end) => Math.hypot(...end.map((value, axis) => value - target[axis]))));
    this.#look({ target, distance: Math.max(0.5, radius * 3.6) });
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      if (this.points && this.canvas.clientWidth && this.canvas.clientHeight) this.#draw();
    });
  }

  #look(changes) {
    this.eye = { ...this.eye, ...changes };
    this.redraw();
  }

  #turn(right, down) {
    const pitch = Math.max(-1.5, Math.min(1.5, this.eye.pitch + down));
    this.#look({ yaw: this.eye.yaw + right, pitch });
  }

  #drag(event) {
    if (!this.eye || !this.canvas.hasPointerCapture(event.pointerId)) return;
    const { movementX: dx, movementY: dy } = event;
    if (!event.shiftKey && event.buttons === 1) return this.#turn(dx * 0.006, dy * 0.006);
    const metres = this.eye.distance / FOCAL / Math.min(this.canvas.clientWidth, this.canvas.clientHeight);
    const [right, down] = this.#axes();
    this.#look({ target: this.eye.target.map((value, i) => value - (right[i] * dx + down[i] * dy) * metres) });
  }

  #zoom(event, steps) {
    event.preventDefault();
    const distance = this.eye && this.eye.distance * 1.12 ** steps;
    if (distance) this.#look({ distance: Math.max(0.1, Math.min(this.view.size * 10, distance)) });
  }

  #key(event) {
    if (event.key in KEYS && this.eye) {
      event.preventDefault();
      this.#turn(...KEYS[event.key].map((step) => step * 0.1));
    } else if (["+", "=", "-"].includes(event.key)) this.#zoom(event, event.key === "-" ? 1 : -1);
  }

  /** The view's right, down and forward directions. */
  #axes() {
    const { yaw, pitch } = this.eye;
    const [sy, cy, sp, cp] = [Math.sin(yaw), Math.cos(yaw), Math.sin(pitch), Math.cos(pitch)];
    const axes = [[cy, 0, -sy], [-sy * sp, cp, -cy * sp], [sy * cp, sp, cy * cp]];
    const { level } = this.view; // a level camera's axes, so that the view turns about the vertical
    return level ? axes.map((axis) => [0, 1, 2].map((i) => dot(axis, level.map((row) => row[i])))) : axes;
  }

  #draw() {
    const { clientWidth, clientHeight } = this.canvas;
    const scale = Math.min(devicePixelRatio, Math.sqrt(MOST_PIXELS / clientWidth / clientHeight));
    const [width, height] = [Math.round(clientWidth * scale), Math.round(clientHeight * scale)];
    if (this.picture?.width !== width || this.picture?.height !== height) {
      Object.assign(this.canvas, { width, height });
      this.picture = new ImageData(width, height);
      this.depths = new Float32Array(width * height);
    }
    const { target, distance } = this.eye;
    const rows = this.#axes().map((axis, i) => [...axis, (i === 2 ? distance : 0) - dot(axis, target)]);
    const lens = { rows, focal: FOCAL * Math.min(width, height), width, height, scale };
    const pen = this.canvas.getContext("2d");
    this.#drawPoints(lens);
    pen.putImageData(this.picture, 0, 0);
    for (const shape of this.shapes) this.#drawShape(pen, lens, shape);
  }

  #drawPoints({ rows, focal, width, height, scale }) {
    const { points, colours, depths } = this;
    const [a, b, c, d, e, f, g, h, i, j, k, l] = rows.flat();
    const pixels = new Uint32Array(this.picture.data.buffer).fill(0);
    const spread = this.view.spacing * 1.25;
    depths.fill(Infinity);
    for (let n = 0; n < colours.length; n++) {
      const x = points[3 * n], y = points[3 * n + 1], z = points[3 * n + 2];
      const depth = i * x + j * y + k * z + l;
      if (depth < NEAR) continue;
      const zoom = focal / depth;
      const side = Math.ceil(spread ? Math.min(LARGEST_DOT, spread * z * zoom) : 2 * scale);
      const left = Math.round((a * x + b * y + c * z + d) * zoom + (width - side) / 2);
      const top = Math.round((e * x + f * y + g * z + h) * zoom + (height - side) / 2);
      const right = Math.min(width, left + side), bottom = Math.min(height, top + side);
      for (let row = Math.max(0, top); row < bottom; row++) {
        for (let at = row * width + Math.max(0, left); at < row * width + right; at++) {
          if (depth < depths[at]) {
            depths[at] = depth;
            pixels[at] = colours[n];
          }
        }
      }
    }
  }

  /** Lines are faint where the cloud hides them. */
  #drawShape(pen, lens, shape) {
    const [seen, hidden] = [new Path2D(), new Path2D()];
    for (const [from, to] of shape.lines) {
      const along = (n) => project(lens, from.map((value, axis) => value + ((to[axis] - value) * n) / PIECES));
      for (let n = 0; n < PIECES; n++) {
        const [start, end] = [along(n), along(n + 1)];
        if (!start || !end) continue;
        const path = this.depths[Math.round(end.y) * lens.width + Math.round(end.x)] < end.depth * 0.985 ? hidden : seen;
        path.moveTo(start.x, start.y);
        path.lineTo(end.x, end.y);
      }
    }
    const colour = COLOURS[shape.kind];
    const weight = (["box", "camera"].includes(shape.kind) ? 2 : 3.5) * lens.scale;
    const stroke = (path, strokeStyle, lineWidth) => Object.assign(pen, { strokeStyle, lineWidth }).stroke(path);
    pen.lineCap = "round";
    stroke(hidden, `${colour}70`, weight * 0.6);
    stroke(seen, "#10141c90", weight + 1.5 * lens.scale);
    stroke(seen, colour, weight);
    const corner = shape.tag && project(lens, shape.lines[0][0]);
    if (!corner) return;
    const place = [shape.tag, corner.x, corner.y - 8 * lens.scale];
    Object.assign(pen, { font: `600 ${15 * lens.scale}px sans-serif`, textAlign: "center", lineJoin: "round", lineWidth: 4 * lens.scale, strokeStyle: "#10141c", fillStyle: "#fff" });
    pen.strokeText(...place);
    pen.fillText(...place);
  }
}

const dot = (one, other) => one[0] * other[0] + one[1] * other[1] + one[2] * other[2];

function project({ rows, focal, width, height }, point) {
  const [x, y, depth] = rows.map((row) => dot(row, point) + row[3]);
  return depth < NEAR ? null : { x: (x * focal) / depth + width / 2, y: (y * focal) / depth + height / 2, depth };
}
