// The shell. `#/runs/open?x=1` calls `mount(root, { site, path: ["open"], query, signal })` of runs.js.
// `signal` aborts when the visitor leaves. What must outlast that belongs in the page's module.
import { get } from "./api.js";
import { el, fill, svg } from "./dom.js";
import { empty, icon, iconButton, toast } from "./ui.js";

const PAGES = { chat: "Chat", playground: "Playground", dashboard: "Dashboard", runs: "Runs" };
const links = Object.entries(PAGES).map(([name, title]) => el("a", { href: `#/${name}`, "data-page": name }, icon(name), title));
let main = el("main");
let visit = new AbortController();

function switchTheme() {
  const html = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (html.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.theme = html.dataset.theme = next === system ? "" : next;
  dispatchEvent(new Event("themechange"));
}

function header({ toolkit, version }) {
  const mark = svg("svg", { viewBox: "0 0 24 24" }, svg("path", { d: "M2 10 12 2l10 8v12h-7v-9H9v9H2z" }));
  const tools = toolkit?.tools ?? [];
  return el("header", { class: "top" },
    el("span", { class: "brand", title: `Toolshed ${version}` }, mark, "Toolshed"),
    el("nav", { "aria-label": "Pages" }, links),
    el("span", { class: "attached faint", title: tools.join(", ") },
      toolkit ? `${toolkit.name} · ${tools.length} ${tools.length === 1 ? "tool" : "tools"}` : "No tools attached"),
    iconButton("theme", "Switch between light and dark", switchTheme));
}

async function route(site) {
  const [place, query] = location.hash.slice(2).split("?");
  const [asked, ...path] = place.split("/");
  const name = Object.hasOwn(PAGES, asked) ? asked : site.start_page;
  visit.abort();
  const { signal } = (visit = new AbortController());
  const root = el("main", { class: name });
  main.replaceWith(root);
  main = root;
  document.title = `${PAGES[name]} · Toolshed`;
  for (const link of links) link.ariaCurrent = link.dataset.page === name ? "page" : null;
  try {
    const page = await import(`./${name}.js`).catch(async (error) => {
      await get("site"); // which says why, if the server has gone
      throw error;
    });
    if (!signal.aborted) await page.mount(root, { site, path, query: new URLSearchParams(query), signal });
  } catch (error) {
    if (signal.aborted) return;
    root.className = "";
    fill(root, empty("This page did not open", error.message, el("button", { click: () => location.reload() }, "Reload")));
    if (!error.expected) reportError(error);
  }
}

// A failed request that no page has handled still reaches the visitor.
addEventListener("unhandledrejection", (event) => {
  if (event.reason?.name !== "AbortError") toast(event.reason);
  if (event.reason?.name === "AbortError" || event.reason?.expected) event.preventDefault();
});
// A file dropped beside its target would replace the app.
for (const kind of ["dragover", "drop"]) {
  addEventListener(kind, (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
}
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => dispatchEvent(new Event("themechange")));
document.documentElement.dataset.theme = localStorage.theme ?? "";

get("site").then((site) => {
  document.body.prepend(header(site), main);
  addEventListener("hashchange", () => route(site));
  return route(site);
});
