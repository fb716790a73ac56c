// Chat: the saved conversations, the open one, and its variables. `#/chat/ID` opens one.
import { download, get, post, remove, stream } from "./api.js";
import { attach, attachments, detach, draft, showUpload, uploadsEnded } from "./chat_draft.js";
import { modelPicker } from "./chat_model.js";
import { createThread } from "./chat_thread.js";
import { el, fill } from "./dom.js";
import { ago, empty, icon, iconButton, notice, spinner, variable } from "./ui.js";
import { acceptImages, examplePhoto } from "./uploads.js";

let lastOpen = null;

export async function mount(root, { site, path, signal }) {
  const options = await get("chat/options", { signal });
  let id = path[0] === "new" ? null : path[0] ? decodeURIComponent(path[0]) : lastOpen;
  let busy = false;
  let count = 0;
  let following = null; // the reading of the conversation, which ends with its answer
  let isSending = false;
  const address = (rest = "") => `chat/saved/${encodeURIComponent(id)}${rest}`;
  const remember = () => {
    lastOpen = id;
    history.replaceState(null, "", `#/chat/${id ? encodeURIComponent(id) : "new"}`);
  };
  remember();

  const picker = modelPicker(options);
  const thread = createThread();
  const saved = el("nav", { "aria-label": "Conversations" });
  const title = el("h2", { class: "clip" }, id ? "" : "New conversation");
  const exports = el("div", { class: "actions", hidden: !id },
    el("button", { class: "ghost", title: "The whole conversation, to open on another machine",
      click: () => download(address("/export"), `${id}.zip`, { query: { layout: "folder" } }) }, icon("download"), "Export"),
    el("button", { class: "ghost", title: "A training example with its images",
      click: () => download(address("/export"), `${id}-sharegpt.zip`, { query: { layout: "sharegpt" } }) }, icon("download"), "ShareGPT"),
    iconButton("trash", "Delete this conversation", discard));
  const status = el("div", { class: "status" });
  const variables = el("div", { class: "values" });
  const welcome = empty("Ask about an image",
    site.toolkit ? `The model can call ${site.toolkit.tools.join(", ")}. Drop or paste an image or a video anywhere.`
      : "No tools are attached, so the model answers by itself. Start the app with --config to give it some.",
    el("button", { click: () => showUpload("The demo photo", examplePhoto().then((photo) => onAdded({ images: [photo] })).then(() => true)) }, icon("image"), "Use the demo photo"));
  const scroller = el("div", { class: "scroller" }, !id && welcome, thread.node, status);
  const box = el("textarea", { rows: 1, placeholder: "Ask something", "aria-label": "Message",
    input: () => (draft.text = box.value),
    keydown: (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      send();
    } }, draft.text);
  const action = el("span");
  const choose = acceptImages(root, { site, signal }, { onAdded, onStart: showUpload });
  root.append(
    el("aside", { class: "saved" }, el("a", { class: "button", href: "#/chat/new" }, icon("plus"), "New conversation"), saved),
    el("section", { class: "middle" },
      el("div", { class: "heading row" }, title, exports),
      scroller,
      el("div", { class: "composer" }, attachments, box,
        el("div", { class: "toolbar" }, iconButton("image", "Add images or a video", choose), picker.node, action))),
    el("aside", { class: "side", "aria-label": "Variables" }, el("h3", {}, "Variables"), variables));

  function onAdded(one) {
    attach(one, options.max_images);
    box.focus();
  }

  function drawComposer() {
    fill(action, busy
      ? iconButton("stop", "Stop", () => post(address("/stop")), { class: "square", disabled: !id })
      : iconButton("send", "Send", send, { class: "primary square", disabled: isSending }));
  }

  const previews = new Map(); // so that a picture which has not changed does not flicker
  function drawVariables(list = [], unsaved = []) {
    const card = (one, key = JSON.stringify(one)) => previews.get(key) ?? previews.set(key, variable(one.name, one)).get(key);
    fill(variables, list.map((one) => card(one)),
      !list.length && el("p", { class: "faint" }, "Masks, depth maps and point clouds appear here as the tools store them."),
      unsaved.length > 0 && el("p", { class: "faint" }, `Not saved, so no longer here: ${unsaved.map((name) => `$${name}`).join(", ")}.`));
  }

  async function drawSaved() {
    const headings = await get("chat/saved", { signal });
    fill(saved, headings.map((one) =>
      el("a", { href: `#/chat/${encodeURIComponent(one.id)}`, "aria-current": one.id === id && "page" },
        el("span", { class: "clip" }, one.title || "An image"),
        el("small", { class: "faint clip" }, `${ago(one.changed_at)} · ${one.model}`))));
  }

  // The view follows the conversation until the reader scrolls up.
  let follows = true;
  let lastTop = 0;
  scroller.addEventListener("scroll", () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
    follows = atEnd || (follows && scroller.scrollTop >= lastTop);
    lastTop = scroller.scrollTop;
  });
  const growth = new ResizeObserver(() => follows && (scroller.scrollTop = scroller.scrollHeight));
  [thread.node, status].forEach((part) => growth.observe(part));

  function update(state) {
    if (!state.messages) return thread.showPartial(state.partial);
    state.messages.slice(count - state.start).forEach(thread.add);
    count = Math.max(count, state.start + state.messages.length);
    thread.showPartial(state.partial);
    fill(title, state.title || "An image");
    drawVariables(state.variables, state.unsaved);
    const again = state.ending?.is_final ? el("a", { class: "button", href: "#/chat/new" }, "Start a new conversation")
      : state.can_continue && el("button", { click: () => ask({}) }, state.ending?.is_error ? "Try again" : "Continue");
    if (state.busy) fill(status, !thread.isCalling() && [spinner(), el("span", { class: "faint" }, "The model is working")]);
    else if (state.ending?.is_error) fill(status, notice(state.ending.text), again, !state.ending.is_final && settingsButton());
    else fill(status, state.ending && el("span", { class: "faint" }, state.ending.text), again);
    setBusy(state.busy);
  }

  function setBusy(next) {
    if (busy === next) return;
    busy = next;
    drawComposer();
  }

  const settingsButton = () => el("button", { click: picker.open }, "Open the settings");

  const follow = () => (following = read());
  async function read() {
    try {
      await stream(address(), update, { query: { start: count }, signal });
      await drawSaved();
    } catch (error) {
      if (!error.expected) throw error;
      if (!count) lastOpen = null;
      setBusy(false);
      fill(status, notice(error.message), el("button", { click: follow }, "Try again"));
    }
  }

  async function ask(message, onAccepted) {
    if (busy) return;
    setBusy(true);
    fill(status, spinner());
    try {
      id = (await post("chat/ask", { chat: id, ...message, ...picker.settings() })).id;
    } catch (error) { // the draft stays
      setBusy(false);
      return fill(status, notice(error.message), settingsButton());
    }
    onAccepted?.();
    if (signal.aborted) return void (lastOpen = id);
    remember();
    welcome.remove();
    exports.hidden = false;
    follows = true;
    drawComposer();
    follow();
  }

  /** The message waits for its uploads, and for the conversation to open. */
  async function send() {
    if (busy || isSending || !(draft.text.trim() || draft.attached.length || draft.uploading.length)) return;
    isSending = true;
    drawComposer();
    try {
      if (draft.uploading.length) fill(status, spinner(), el("span", { class: "faint" }, "The message goes once its uploads are done."));
      const [allAdded] = await Promise.all([uploadsEnded(), following]);
      if (!allAdded) return fill(status, notice("The message was not sent, since an upload failed. Add the file again, or send the message without it."));
      const { text, attached } = { ...draft, attached: [...draft.attached] };
      const images = attached.map((one) => (one.isVideo ? one.images.map((frame) => frame.id) : one.images[0].id));
      await ask({ text, images }, () => {
        box.value = draft.text = draft.text.startsWith(text) ? draft.text.slice(text.length) : draft.text;
        detach(attached);
      });
    } finally {
      isSending = false;
      drawComposer();
    }
  }

  async function discard() {
    if (!confirm("Delete this conversation, with its images and variables?")) return;
    await remove(address());
    location.hash = "#/chat/new";
  }

  drawComposer();
  drawVariables();
  box.focus();
  await Promise.all([drawSaved(), id && follow()]);
}
