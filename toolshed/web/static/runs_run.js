// One run: its figures, its filters, and a page of its records or groups. It follows a live run.
import { get } from "./api.js";
import { count, el, fill } from "./dom.js";
import { curve, histogram } from "./runs_charts.js";
import { crumbs, link, pager, percent, pictureSource, poll, question, segments, stateBadge } from "./runs_parts.js";
import { ago, icon, notice, spinner } from "./ui.js";
import { cardButton, figures, recordViewer } from "./views.js";

const ORDERS = { "": "Oldest first", newest: "Newest first", lowest: "Lowest score first", highest: "Highest score first" };

function stats({ records, mean, results, groups, equal_groups }) {
  const tally = Object.fromEntries(results);
  const marked = (tally.right ?? 0) + (tally.wrong ?? 0);
  const failed = records - marked - (tally.ok ?? 0);
  return figures([
    { label: "Records", value: count(records) },
    mean != null && { label: "Mean score", value: mean.toFixed(3) },
    marked > 0 && { label: "Right", value: percent((tally.right ?? 0) / marked) },
    groups > 0 && { label: "Groups", value: count(groups) },
    groups > 0 && { label: "With equal scores", value: percent(equal_groups / groups) },
    { label: "Failed", value: count(failed), tone: failed ? "bad" : "" },
  ].filter(Boolean));
}

const scoreStrip = (scores) => el("div", { class: "strip" }, scores.map((score) =>
  el("i", { title: score?.toFixed(2) ?? "not scored", class: score == null && "none", style: { "--share": `${100 * Math.max(0, Math.min(1, score))}%` } })));

export async function mountRun(root, { query, signal }) {
  const filters = Object.fromEntries(query);
  const { run } = filters;
  let shown = null;
  let known = "";
  let wasDrawn = "";
  const [head, summary, views, paging, grid] = ["title", "summary", "", "", "grid"].map((name) => el("div", { class: name }));

  function choose(changes) {
    Object.assign(filters, { start: "" }, changes);
    history.replaceState(null, "", link("run", filters));
    known = "";
    asking.now();
  }
  const control = (tag, name, label, attributes = {}, ...children) =>
    el(tag, { name, "aria-label": label, input: ({ target }) => choose({ [name]: target.value }), ...attributes }, children);
  const menus = { results: control("select", "result", "Result"), tools: control("select", "tool", "Tool"), outcomes: control("select", "outcome", "Call outcome") };
  const scored = el("span", { class: "range" },
    control("input", "min", "Least score", { type: "number", step: "any", placeholder: "Score ≥" }),
    control("input", "max", "Greatest score", { type: "number", step: "any", placeholder: "Score ≤" }));
  const step = control("input", "step", "Step", { type: "number", placeholder: "Step" });
  const bar = el("div", { class: "toolbar filters" }, views,
    control("input", "search", "Search", { type: "search", placeholder: "Search" }), Object.values(menus), scored, step,
    control("select", "order", "Order", {}, Object.entries(ORDERS).map(([value, label]) => el("option", { value }, label))), paging);

  let opened = []; // the page as it was when a card was clicked, since a live run moves on
  const viewer = recordViewer(pictureSource(run, 1600),
    (position) => get("runs/record", { query: { run, at: opened[position].at }, signal }), () => opened.length,
    ({ group }) => group != null && shown.groups > 0 && el("a", { class: "button", href: link("group", { run, group }) }, icon("columns"), "Its group"));

  function drawFilters() {
    for (const [key, menu] of Object.entries(menus)) {
      const tally = new Map([...(filters[menu.name] ? [[filters[menu.name], 0]] : []), ...shown[key]]);
      menu.hidden = tally.size === 0;
      if (document.activeElement === menu && menu.length === tally.size + 1) continue; // it may be open
      fill(menu, el("option", { value: "" }, `${menu.ariaLabel}: all`),
        [...tally].map(([value, number]) => el("option", { value }, `${value} (${count(number)})`)));
    }
    scored.hidden = shown.mean == null;
    step.hidden = !shown.curves.training.length && !shown.curves.validation.length;
    for (const input of bar.querySelectorAll("[name]")) {
      if (input !== document.activeElement || input.tagName === "SELECT") input.value = filters[input.name] ?? "";
    }
    views.hidden = !shown.groups && !filters.view;
    fill(views, segments([["", "Records"], ["groups", "Groups"]], filters.view, (view) => choose({ view })));
    fill(paging, pager(shown, (start) => choose({ start })));
  }

  function drawCards({ items }) {
    if (wasDrawn === (wasDrawn = JSON.stringify(items))) return;
    const source = pictureSource(run, 560);
    fill(grid, items.map((item, position) => item.scores
      ? cardButton({ ...item, title: item.step == null ? item.group : `Step ${item.step}`, badge: "", caption: question(item), marks: item.marks?.filter((mark) => mark.label !== "prediction") },
        source, () => (location.hash = link("group", { run, group: item.group })), scoreStrip(item.scores))
      : cardButton(item, source, () => {
        opened = items;
        return viewer.open(position);
      })));
  }

  function draw() {
    const { pipeline, model, state, stopped, caveats, changed_at } = shown.run;
    fill(head, crumbs(),
      el("div", { class: "toolbar" }, el("h1", {}, run), stateBadge(state),
        el("span", { class: "faint spacer" }, [pipeline, model, `written ${ago(changed_at)}`].filter(Boolean).join(" · ")),
        shown.read < 1 && [spinner(), el("span", { class: "faint" }, `Reading, ${percent(shown.read)}`)]),
      stopped && notice(String(stopped)),
      caveats.map((caveat) => notice(caveat)),
      shown.damaged > 0 && notice(`Damaged lines of records.jsonl are left out: ${count(shown.damaged)}. Run the same command again to repeat their samples.`));
    fill(summary, stats(shown), histogram(shown.histogram, filters, choose), curve(shown.curves, filters, choose));
    drawFilters();
    drawCards(shown);
  }

  const content = el("div", { class: "content", hidden: true }, head, summary, bar, grid, viewer.dialog);
  root.append(content);
  const asking = poll(root, signal, async (mine) => {
    const reply = await get("runs/records", { query: { ...filters, known }, signal: mine });
    known = reply.version;
    if (reply.items) {
      shown = reply;
      content.hidden = false;
      draw();
    }
    return reply.read < 1 ? 0 : 2000;
  });
  await asking.started;
}
