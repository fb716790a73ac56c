// What the views of Runs share.
import { badge, count, el, fill } from "./dom.js";
import { icon, iconButton, notice } from "./ui.js";
import { table } from "./views.js";

const filled = (query) => new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
export const link = (view, query) => `#/runs/${view}?${filled(query)}`;
export const stateBadge = (state) =>
  badge(state, { live: "live", finished: "good", incomplete: "warn", stopped: "warn", unreadable: "bad" }[state]);
export const signed = (number) => `${number < 0 ? "−" : "+"}${Math.abs(number).toFixed(2)}`;
export const percent = (share) => `${Math.round(100 * share)}%`;

/** A card's caption without the one record's answer, for where it stands for several. */
export const question = (card) => card.caption?.replace(/^Truth .{0,60}?, answer .{0,20}?\. /s, "");

/** The URLs of a run's pictures. A mask that the server made for the page has an id in place of a blob. */
export const pictureSource = (run, side) => (ref) =>
  ref.blob ? `api/runs/picture?${filled({ run, blob: ref.blob, side })}` : `api/images/${encodeURIComponent(ref.id)}`;

export const crumbs = (...steps) =>
  el("nav", { class: "crumbs faint" }, [["Runs", "#/runs"], ...steps].map(([name, href]) => [el("a", { href }, name), icon("right")]));

/**
 * Call `ask` again and again, each time after the milliseconds that it returns. `now()` drops a request under way
 * and asks at once. The first failure rejects `started`; a later one is shown in `root` until a request succeeds.
 */
export function poll(root, signal, ask) {
  const trouble = el("div", { class: "trouble" });
  root.prepend(trouble);
  let timer;
  let round = new AbortController();
  async function now(isFirst) {
    clearTimeout(timer);
    round.abort();
    const mine = AbortSignal.any([signal, (round = new AbortController()).signal]);
    let wait = 3000;
    try {
      wait = await ask(mine);
      fill(trouble);
    } catch (error) {
      if (mine.aborted) return;
      if (isFirst === true || !error.expected) throw error;
      fill(trouble, notice(error.message));
    }
    const again = () => (document.hidden && wait > 0 ? (timer = setTimeout(again, wait)) : now());
    if (!mine.aborted && wait != null) timer = setTimeout(again, wait);
  }
  signal.addEventListener("abort", () => clearTimeout(timer));
  return { started: now(true), now };
}

export function pager({ start, page, matches, items }, go) {
  return el("div", { class: "pager" },
    el("span", { class: "faint" }, matches ? `${count(start + 1)}–${count(start + items.length)} of ${count(matches)}` : "Nothing matches"),
    matches > page && [
      iconButton("left", "Previous page", () => go(Math.max(0, start - page)), { disabled: start === 0 }),
      iconButton("right", "Next page", () => go(start + page), { disabled: start + page >= matches })]);
}

/** Buttons of which one is pressed. `choices` are [value, label]. */
export const segments = (choices, current, choose) => el("div", { class: "segments" }, choices.map(([value, label]) =>
  el("button", { "aria-pressed": String(value === (current ?? "")), click: () => choose(value) }, label)));

/** The server's tables, of which the first two start open. `opened` keeps the reader's choice, by title. */
export const tablePanels = (tables, opened) => tables.map((one, at) =>
  el("details", { class: "panel results", open: opened[one.title] ?? at < 2, toggle: ({ target }) => (opened[one.title] = target.open) },
    el("summary", {}, one.title), table(one)));

const MENUS = { result: "Result", benchmark: "Benchmark", type: "Type", task: "Task", tool: "Tool", outcome: "Call outcome" };
const ONLY_IF_SEVERAL = ["benchmark", "type", "task"];

/** A menu for each of these filters. `draw(facets)` fills in their values, each with its number of matches. */
export function filterMenus(names, filters, choose) {
  const nodes = names.map((name) => el("select", { name, "aria-label": MENUS[name], input: ({ target }) => choose({ [name]: target.value }) }));
  function draw(facets) {
    for (const menu of nodes) {
      const chosen = filters[menu.name] ?? "";
      const counts = new Map([...(chosen ? [[chosen, 0]] : []), ...facets[menu.name]]);
      menu.hidden = !chosen && counts.size < (ONLY_IF_SEVERAL.includes(menu.name) ? 2 : 1);
      if (document.activeElement === menu && menu.length === counts.size + 1) continue; // it may be open
      fill(menu, el("option", { value: "" }, `${menu.ariaLabel}: all`),
        [...counts].map(([value, number]) => el("option", { value }, `${value} (${count(number)})`))).value = chosen;
    }
  }
  return { nodes, draw };
}
