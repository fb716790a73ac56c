// A function's form. `values` holds each field as typed, and is shared with the page.
import { problem } from "./api.js";
import { el, fill } from "./dom.js";
import { field } from "./ui.js";

const NUMBERS = ["number", "integer"];
const MOST_CHIPS = 8;

function parse({ name, type, enum: choices }, text) {
  if (choices) return choices.find((choice) => String(choice) === text);
  if (type === "string") return text;
  if (text.trim().startsWith("$")) return text.trim();
  if (NUMBERS.includes(type)) {
    if (Number.isFinite(Number(text))) return Number(text);
    throw problem(`${name} must be a number, such as 0.5, or a $variable.`);
  }
  try {
    return JSON.parse(text);
  } catch {
    throw problem(`${name} must be JSON, such as ${type === "object" ? '{"a": 1}' : "[0.2, 0.5]"}, or a $variable.`);
  }
}

export class Form {
  constructor(method) {
    this.method = method;
    this.values = {};
    this.controls = {};
    this.typed = new Set(); // the fields that the visitor has filled, where nothing is suggested any more
  }

  /** The arguments to send. It throws a message for a field that cannot be read. */
  arguments() {
    const given = this.method.fields.filter(({ name }) => this.values[name]?.trim());
    return Object.fromEntries(given.map((each) => [each.name, parse(each, this.values[each.name])]));
  }

  missing() {
    return this.method.fields.filter(({ name, required }) => required && !this.values[name]?.trim()).map(({ name }) => name);
  }

  set(name, text) {
    this.values[name] = text;
    if (this.controls[name]) this.controls[name].value = text;
  }

  /** What the fields say of the image: [x, y] points, or a box's two corners. */
  places() {
    const { pick } = this.method;
    try {
      const flat = pick.fields.map((name) => JSON.parse(this.values[name])).flat(2);
      const points = flat.flatMap((x, i) => (i % 2 ? [] : [[x, flat[i + 1]]]));
      return points.flat().every(Number.isFinite) ? points : [];
    } catch {
      return [];
    }
  }

  setPlaces(points) {
    const { kind, fields } = this.method.pick;
    const rounded = points.map((point) => point.map((value) => Number(value.toFixed(3))));
    const list = (items) => `[${items.join(", ")}]`;
    if (fields.length === 2) fields.forEach((name, axis) => this.set(name, String(rounded[0]?.[axis] ?? "")));
    else this.set(fields[0], points.length ? list(kind === "points" ? rounded.map(list) : rounded.flat()) : "");
  }

  /**
   * `photo` is the index of the photo on show: only what was made from it, or from no photo, is suggested.
   * `onEdit` follows typing, and `onPlace` the choice of a place that an earlier call found.
   */
  render({ images, variables }, photo, onEdit, onPlace) {
    const { fields, pick } = this.method;
    const fitting = variables.filter(({ photos }) => photos.every((index) => index === photo));
    const newest = (name) => fitting.find((variable) => variable.base_name === name);
    const rows = fields.map((schema) => {
      const { name, suggested } = schema;
      const isStored = !pick?.fields.includes(name) && variables.some((variable) => variable.base_name === suggested);
      if (isStored && !this.typed.has(name)) this.values[name] = newest(suggested) ? `$${newest(suggested).name}` : "";
      const control = (this.controls[name] = this.#control(schema, images));
      control.value = this.values[name] ?? "";
      control.name = name;
      if (isStored && !newest(suggested)) control.placeholder = `No $${suggested} is from image ${photo} yet`;
      control.addEventListener("input", () => {
        this.values[name] = control.value;
        this.typed.add(name);
        onEdit(name);
      });
      const isHalf = pick?.fields.length === 2 && pick.fields.includes(name);
      const label = [name, el("span", { class: "faint" }, schema.required ? "" : "optional")];
      const row = field(label, control, !isHalf && name !== "image_index" && schema.description);
      row.classList.toggle("half", isHalf);
      row.title = isHalf ? schema.description : "";
      return row;
    });
    const size = pick?.kind === "box" ? 4 : 2;
    const found = fitting.filter((variable) => variable === newest(variable.base_name)).flatMap((variable) => variable.marks);
    const chips = found.filter(({ place }) => pick && place.length === size).slice(0, MOST_CHIPS).map(({ label, place }) =>
      el("button", { type: "button", class: "chip", title: place.join(", "), click: () => onPlace(size === 4 ? [place.slice(0, 2), place.slice(2)] : [place]) }, label));
    return [
      rows,
      chips.length > 0 && el("div", { class: "chips" }, el("span", { class: "faint" }, "Use"), chips),
      fill(el("datalist", { id: "variables" }), variables.map(({ name, summary }) => el("option", { value: `$${name}` }, summary))),
    ];
  }

  #control(schema, images) {
    const options = (pairs) => el("select", {}, pairs.map(([value, label]) => el("option", { value }, label)));
    if (schema.name === "image_index") return options(images.map((image, index) => [index, `${index} · ${image.title}`]));
    const choices = schema.enum ?? (schema.type === "boolean" && [true, false]);
    if (choices) return options([["", schema.default ?? ""], ...choices.map((choice) => [String(choice), String(choice)])]);
    if (schema.name === "code") return el("textarea", { rows: 7, spellcheck: "false" });
    return el("input", { list: "variables", placeholder: schema.default ?? schema.type, autocomplete: "off", spellcheck: "false" });
  }
}
