// The Playground: call the tools by hand. The server keeps the episode, so a reload loses nothing.
import { get, post } from "./api.js";
import { badge, count, el, fill, outcomeBadge, seconds, shown } from "./dom.js";
import { Bench } from "./playground-bench.js";
import { Form } from "./playground-form.js";
import { Picture, Space } from "./playground-stage.js";
import { empty, icon, iconButton, noTools, notice, spinner, variable } from "./ui.js";
import { acceptImages, examplePhoto } from "./uploads.js";
import { traceback } from "./views.js";

const FIRST_CHOICE = "sam2.segment_from_point";
const HINTS = { point: "Click the image to give a point.", points: "Click the image to add points.", box: "Drag on the image to give a box." };
const JOINS_VIEWS = "scene.reconstruct";
const MIXED = 409;
const forms = new Map();
// `scene` is null while an image shows. `overlay` is an overlay that was chosen as the input in place of its photo.
const view = { bench: null, chosen: null, image: null, overlay: null, scene: null, credits: {} };

export async function mount(root, { site, signal }) {
  if (!site.toolkit) return fill(root, noTools());
  const tools = await get("playground/tools", { signal });
  const methods = tools.flatMap((tool) => tool.methods);
  if (!methods.length) return fill(root, empty("These tools list no functions", "Mark a tool's methods with @tool_method."));
  for (const method of methods) if (!forms.has(method.name)) forms.set(method.name, new Form(method));
  view.chosen ??= (methods.find(({ name }) => name === FIRST_CHOICE) ?? methods[0]).name;
  const bench = new Bench(signal, changed);
  await bench.open();
  let { state } = bench;
  const form = () => forms.get(view.chosen);

  const [menu, about, fields, trouble] = [el("nav", { class: "functions", "aria-label": "Functions" }), el("div"), el("div", { class: "fields" }), el("div")];
  const [tabs, hint, stage, strip] = [el("div", { class: "actions" }), el("span", { class: "faint clip spacer" }), el("div", { class: "stage" }), el("div", { class: "strip" })];
  const [calls, variables, credit] = [el("div", { class: "calls" }), el("div", { class: "variables" }), el("p", { class: "credit faint" })];
  const go = el("button", { class: "primary" });
  const [picture, space] = [new Picture(place), new Space(signal)];
  fill(root,
    el("aside", { class: "left" }, menu, el("form", { submit: (event) => (event.preventDefault(), send()) }, about, fields, trouble, go)),
    el("section", { class: "middle" },
      el("div", { class: "toolbar" }, tabs, hint,
        el("button", { class: "ghost", click: addExample }, "Demo photo"),
        forms.has(JOINS_VIEWS) && el("button", { class: "ghost", title: "The demo photo, and a second view of its scene", click: addExampleViews }, "Demo views"),
        iconButton("image", "Add images or a video", () => chooseFile()),
        iconButton("trash", "Start over", startOver)),
      stage, strip, credit),
    el("aside", { class: "right" }, calls, variables));
  const chooseFile = acceptImages(root, { site, signal }, { onAdded: ({ images }) => addImages(images) });

  async function addImages(images) {
    await bench.addImages(images);
    look(state.images.findLastIndex(({ id }) => id === images[0].id));
  }
  async function addCredited(photos) {
    for (const { id, credit: words } of photos) view.credits[id] = words;
    await addImages(photos);
  }
  async function addExample() {
    await addCredited([await examplePhoto()]);
  }
  async function addExampleViews() {
    await addCredited(await post("images/example-views"));
    choose(JOINS_VIEWS);
  }
  async function startOver() {
    if (state.id && confirm("Start over? This removes your images, calls and variables here.")) await bench.startOver();
  }

  /** What was typed or chosen in one playground means nothing in another. */
  function forgetOtherBench() {
    if (view.bench && view.bench !== state.id) {
      for (const method of methods) forms.set(method.name, new Form(method));
      Object.assign(view, { image: null, overlay: null, scene: null });
    }
    view.bench = state.id;
  }

  function changed(before) {
    ({ state } = bench);
    forgetOtherBench();
    if (state.id === before.id && state.calls.length > before.calls.length) {
      const { images } = state.calls.at(-1);
      const grown = state.scenes.findLast(({ id, shapes }) => shapes.length > (before.scenes.find((old) => old.id === id)?.shapes.length ?? -1));
      const isPhoto = (index) => state.images[index].photo === state.images[view.image]?.photo;
      if (images.length && (!grown || isPhoto(images[0]))) view.image = images[0];
      if (grown || images.length) view.scene = grown?.id ?? null;
      root.querySelector(".right").scrollTop = 0;
    }
    if (state === before) showCalls();
    else render();
  }

  async function send() {
    fill(trouble);
    if (form().missing().length) return fill(trouble, notice(`Fill in ${form().missing().join(", ")}.`));
    const { name } = form().method;
    let given;
    const attempt = async (mayMix) => {
      try {
        fill(trouble);
        await bench.call(name, (given ??= form().arguments()), mayMix);
      } catch (error) {
        if (!error.expected) throw error;
        fill(trouble, notice(error.message, error.status === MIXED && el("button", { type: "button", class: "link", click: () => attempt(true) }, "Run it anyway")));
      }
    };
    await attempt(false);
  }

  /** A place completes a harmless call, which then runs at once. Nothing that acts on the world does. */
  function place(points) {
    const { pick, side_effects: acts } = form().method;
    form().setPlaces(pick.kind === "points" ? [...form().places(), ...points] : points);
    showMarks();
    if (pick.kind !== "points" && !acts && !form().missing().length) send();
  }

  function look(index, scene = null, overlay = null) {
    Object.assign(view, { image: index, scene, overlay });
    render();
  }
  function choose(name) {
    view.chosen = name;
    fill(trouble);
    if (form().method.pick) view.scene = null;
    render();
  }

  function showMarks() {
    const { pick } = form().method;
    picture.mark(pick?.kind, form().places());
    const clear = pick?.kind === "points" && form().places().length > 0 &&
      el("button", { class: "link", click: () => (form().setPlaces([]), showMarks()) }, "Clear them");
    const scene = state.scenes.find(({ id }) => id === view.scene);
    fill(hint, scene ? `${count(scene.view.total)} points. Drag to turn, scroll to zoom, shift-drag to move.`
      : state.images.length > 0 && [HINTS[pick?.kind], clear]);
  }

  function showForm() {
    const { method } = form();
    const [lead, ...rest] = method.description.split("\n\n");
    const image = state.images[view.image];
    if (method.fields.some(({ name }) => name === "image_index")) form().set("image_index", String((view.overlay === view.image ? view.overlay : image?.photo) ?? ""));
    fill(menu, tools.map((tool) => el("div", { role: "group", "aria-label": tool.name },
      el("h3", { title: tool.description }, tool.name),
      tool.methods.map(({ name }) => el("button", { class: "ghost", "aria-pressed": String(name === view.chosen), click: () => choose(name) }, name.slice(tool.name.length + 1))))));
    fill(about, el("h2", {}, method.name), el("p", { class: "faint", title: rest.join("\n") }, lead));
    const edited = (name, index = Number(form().values[name])) => (name === "image_index" ? look(index, null, index) : showMarks());
    const scene = state.scenes.find(({ id }) => id === view.scene);
    fill(fields, form().render(state, scene?.photos[0] ?? image?.photo, edited, place));
    menu.querySelector("[aria-pressed=true]").scrollIntoView({ block: "nearest" });
  }

  function showStage() {
    const [image, scene] = [state.images[view.image], state.scenes.find(({ id }) => id === view.scene)];
    const tab = (label, pressed, enabled, click) => el("button", { class: "ghost", "aria-pressed": String(pressed), disabled: !enabled, click }, label);
    fill(tabs, tab("Image", !scene, true, () => look(view.image)),
      tab("3D", Boolean(scene), state.scenes.length > 0, () => look(view.image, (state.scenes.findLast(({ photos }) => photos.includes(image?.photo)) ?? state.scenes.at(-1)).id)));
    const content = scene ? space.node : image ? picture.node : empty("Start with an image",
      "Drop or paste one here, or take the demo photo, which comes with measured depth.",
      el("button", { class: "primary", click: addExample }, "Use the demo photo"), el("button", { click: () => chooseFile() }, "Choose a file"));
    if (stage.firstChild !== content) fill(stage, content);
    if (scene) space.show(state.id, scene);
    else if (image) picture.show(image);
    fill(strip, state.images.map(({ url, title }, index) =>
      el("button", { title, "aria-label": `Image ${index}`, "aria-current": !scene && index === view.image && "true", click: () => look(index) },
        el("img", { src: `${url}?side=160`, alt: "" }), el("span", {}, String(index)))));
    strip.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
    credit.title = credit.textContent = view.credits[state.images[image?.photo]?.id] ?? "";
  }

  function showCalls() {
    const [waiting, newest] = [bench.waiting(), state.calls.length - 1];
    stage.ariaBusy = go.disabled = waiting.length > 0;
    fill(go, go.disabled ? [spinner(), "Running"] : [icon("play"), "Run"]);
    const waitingCard = (name, at) => el("div", { class: "pending row" },
      el("b", { class: "clip" }, name.split(".").at(-1)), at ? badge("waiting") : spinner());
    fill(calls, el("h3", {}, "Calls"), waiting.map(waitingCard).reverse(),
      state.calls.map((call, number) => callCard(call, number === newest)).reverse(),
      newest < 0 && !waiting.length && el("p", { class: "faint" }, "Each reply appears here, as a model would read it."));
  }

  function render() {
    if (!state.images[view.image]) view.image = state.images.length ? state.images.length - 1 : null;
    showForm();
    showStage();
    showMarks();
    showCalls();
    fill(variables, el("h3", {}, "Variables"), state.variables.map((each) => variable(each.name, withOrigin(each))),
      !state.variables.length && el("p", { class: "faint" }, "Results are stored as $variables, which the next tool can take."));
  }

  forgetOtherBench();
  render();
}

const withOrigin = (shown) => ({ ...shown, summary: shown.summary + (shown.photos.length ? ` · from image ${shown.photos.join(", ")}` : "") });

function callCard({ name, arguments: given, outcome, text, info, started_at: started, ended_at: ended }, open) {
  const written = Object.entries(given ?? {}).map(([key, value]) => `${key}=${shown(value)}`).join(", ");
  return el("details", { class: "call", open },
    el("summary", { title: name }, el("b", { class: "clip" }, name.split(".").at(-1)),
      outcome !== "ok" && outcomeBadge(outcome), info.source !== "computed" && badge(info.source, "good"),
      el("span", { class: "faint" }, seconds(ended - started))),
    el("pre", { class: "faint" }, written), el("p", { class: "text" }, text), traceback(info.traceback));
}
