// The parts that every page uses.
import { el, svg } from "./dom.js";

const ICONS = {
  chat: "M4 5h16v11H10l-4 4v-4H4z",
  playground: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  dashboard: "M3 12h4l3-7 4 14 3-7h4",
  runs: "M9 6h11M9 12h11M9 18h11M4 6h1M4 12h1M4 18h1",
  theme: "M12 4a8 8 0 100 16 8 8 0 000-16zM12 4v16M12 9l4-4M12 14l7-6M12 19l8-7",
  image: "M4 5h16v14H4zM4 16l5-5 5 5 2-2 4 4M15 9h.01",
  plus: "M12 5v14M5 12h14",
  close: "M6 6l12 12M18 6L6 18",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M7 7h10v10H7z",
  play: "M8 5l11 7-11 7z",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  trash: "M5 7h14M10 7V4h4v3M7 7l1 13h8l1-13",
  settings: "M4 7h9M17 7h3M4 17h3M11 17h9M15 4v6M9 14v6",
  left: "M14 6l-6 6 6 6",
  right: "M10 6l6 6-6 6",
  columns: "M4 5h16v14H4zM12 5v14",
  sound: "M4 10v4h4l5 4V6l-5 4zM17 9a4 4 0 010 6",
  mute: "M4 10v4h4l5 4V6l-5 4zM17 10l4 4M21 10l-4 4",
};

export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": true }, svg("path", { d: ICONS[name] }));
export const iconButton = (name, label, click, attributes = {}) =>
  el("button", { type: "button", class: "ghost square", title: label, "aria-label": label, click, ...attributes }, icon(name));
export const spinner = () => el("span", { class: "spinner", role: "status", "aria-label": "Working" });
export const field = (label, control, hint) =>
  el("label", { class: "field" }, el("span", {}, label), control, hint && el("small", { class: "faint" }, hint));
export const notice = (...words) => el("div", { class: "warning", role: "alert" }, words);

/** What stands in a place that has nothing to show. */
export const empty = (title, words, ...actions) =>
  el("div", { class: "empty" }, el("h2", {}, title), el("p", { class: "faint" }, words), el("div", { class: "actions" }, actions));

export const noTools = () => empty("No tools are attached", [
  "Start the app with ", el("code", {}, "toolshed ui --config demo"), ", or attach it to a running toolkit with ",
  el("code", {}, "toolshed ui --router-name NAME"), "."]);

const toasts = document.body.appendChild(el("div", { class: "toasts" }));

/** Show an error or a text until it is dismissed, or for 15 seconds. */
export function toast(error) {
  const words = error?.message ?? String(error);
  [...toasts.children].find((other) => other.textContent === words)?.remove();
  const node = el("div", { class: "toast", role: "alert" }, el("span", {}, words), iconButton("close", "Dismiss", () => node.remove()));
  toasts.append(node);
  setTimeout(() => node.remove(), 15_000);
}

/** Show a picture at the window's size. */
export function enlarge(content) {
  const dialog = el("dialog", { class: "lightbox", click: () => dialog.close(), close: () => dialog.remove() }, content);
  document.body.appendChild(dialog).showModal();
}

/** A picture that a click enlarges. */
export const thumbnail = ({ url, width, height }, alt, side = 720) =>
  el("button", { type: "button", class: "thumbnail", click: () => enlarge(el("img", { src: url, alt })) },
    el("img", { src: `${url}?side=${side}`, alt, width, height, loading: "lazy" }));

/** A variable, from its name and what `toolshed.web.previews.preview` gave. */
export const variable = (name, { summary, image, text }) =>
  el("div", { class: "variable" },
    el("code", {}, `$${name}`), el("p", { class: "faint" }, summary),
    image ? thumbnail(image, name, 480) : el("pre", {}, text));

/** A time in Unix seconds, as "5 min ago" or its date. */
export function ago(time) {
  const minutes = (Date.now() / 1000 - time) / 60;
  if (minutes < 1) return "just now";
  if (minutes < 24 * 60) return minutes < 60 ? `${Math.floor(minutes)} min ago` : `${Math.floor(minutes / 60)} h ago`;
  return new Date(time * 1000).toLocaleDateString("en", { dateStyle: "medium" });
}
