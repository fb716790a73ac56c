// One run: its figures, its filters, and a page of its records or groups. It follows a live run.
import { get } from "./api.js";
import { count, el, fill } from "./dom.js";
import { curve, histogram } from "./runs_charts.js";
import { crumbs, filterMenus, link, pager, percent, pictureSource, poll, question, segments, stateBadge, tablePanels } from "./runs_parts.js";
import { ago, icon, notice, spinner, toast } from "./ui.js";
import { cardButton, figures, recordViewer } from "./views.js";

const ORDERS = { "": "Oldest first", newest: "Newest first", lowest: "Lowest score first", highest: "Highest score first" };

const MOST_SMALL_IMAGES = 5;

/** The images of a question after its first, which is the card's own. */
const otherImages = ({ question_images: images }, source) => images.length > 1 && el("div", { class: "others" },
  images.slice(1, 1 + MOST_SMALL_IMAGES).map((image, at) => el("img", { src: source(image), alt: `Image ${at + 1}`, loading: "lazy" })),
  images.length > 1 + MOST_SMALL_IMAGES && el("span", { class: "faint" }, `+${images.length - 1 - MOST_SMALL_IMAGES}`));

const scoreStrip = (scores) => el("div", { class: "strip" }, scores.map((score) =>
  el("i", { title: score?.toFixed(2) ?? "not scored", class: score == null && "none", style: { "--share": `${100 * Math.max(0, Math.min(1, score))}%` } })));

export async function mountRun(root, { query, signal }) {
  const filters = Object.fromEntries(query);
  const { run } = filters;
  let shown = null;
  let known = "";
  let wasDrawn = "";
  const [head, summary, tables, views, paging, grid] = ["title", "summary", "tables", "", "", "grid"].map((name) => el("div", { class: name }));
  const openTables = {};

  const remember = () => history.replaceState(null, "", link("run", filters));
  function choose(changes) {
    Object.assign(filters, { start: "" }, changes);
    remember();
    known = "";
    asking.now();
  }
  const control = (tag, name, label, attributes = {}, ...children) =>
    el(tag, { name, "aria-label": label, input: ({ target }) => choose({ [name]: target.value }), ...attributes }, children);
  const menus = filterMenus(["result", "benchmark", "type", "task", "tool", "outcome"], filters, choose);
  const scored = el("span", { class: "range" },
    control("input", "min", "Least score", { type: "number", step: "any", placeholder: "Score ≥" }),
    control("input", "max", "Greatest score", { type: "number", step: "any", placeholder: "Score ≤" }));
  const step = control("input", "step", "Step", { type: "number", placeholder: "Step" });
  const bar = el("div", { class: "toolbar filters" }, views,
    control("input", "search", "Search", { type: "search", placeholder: "Search" }), menus.nodes, scored, step,
    control("select", "order", "Order", {}, Object.entries(ORDERS).map(([value, label]) => el("option", { value }, label))), paging);

  // The viewer steps from the open record and not by its position, which moves on in a live run.
  let opened = null;
  const fetchRecord = (id, offset = 0) => get("runs/record", { query: { ...filters, id, offset }, signal });
  async function stepTo(position) {
    const from = opened;
    const card = position === from.position ? from : await fetchRecord(from.title, position - from.position);
    if (opened !== from) return card;
    opened = { ...card, position };
    filters.record = card.title;
    const start = card.position - (card.position % shown.page);
    if (!filters.view && start !== shown.start) choose({ start });
    else remember();
    return card;
  }
  async function openRecord(id) {
    opened = await fetchRecord(id);
    await viewer.open(opened.position);
  }
  const viewer = recordViewer(pictureSource(run, 1600), stepTo, () => opened.matches,
    ({ group }) => group != null && shown.has_groups && el("a", { class: "button", href: link("group", { run, group }) }, icon("columns"), "Its group"));
  viewer.dialog.addEventListener("close", () => {
    delete filters.record;
    if (!signal.aborted) remember();
  });

  function drawFilters() {
    menus.draw(shown.facets);
    scored.hidden = !shown.histogram.length;
    step.hidden = !shown.curves.training.length && !shown.curves.validation.length;
    for (const input of bar.querySelectorAll("[name]")) {
      if (input !== document.activeElement || input.tagName === "SELECT") input.value = filters[input.name] ?? "";
    }
    views.hidden = !shown.has_groups && !filters.view;
    fill(views, segments([["", "Records"], ["groups", "Groups"]], filters.view, (view) => choose({ view })));
    fill(paging, pager(shown, (start) => choose({ start })));
  }

  function drawCards({ items }) {
    if (wasDrawn === (wasDrawn = JSON.stringify(items))) return;
    const [source, small] = [pictureSource(run, 560), pictureSource(run, 120)];
    fill(grid, items.map((item) => item.scores
      ? cardButton({ ...item, title: item.step == null ? item.group : `Step ${item.step}`, badge: "", caption: question(item), marks: item.marks?.filter((mark) => mark.label !== "prediction") },
        source, () => (location.hash = link("group", { run, group: item.group })), otherImages(item, small), scoreStrip(item.scores))
      : cardButton(item, source, () => openRecord(item.title), otherImages(item, small))));
  }

  function draw() {
    const { pipeline, model, state, stopped, caveats, changed_at, is_evaluation: isEvaluation } = shown.run;
    fill(head, crumbs(),
      el("div", { class: "toolbar" }, el("h1", {}, run), stateBadge(state),
        el("span", { class: "faint spacer" }, [pipeline, model, `written ${ago(changed_at)}`].filter(Boolean).join(" · ")),
        shown.read < 1 && [spinner(), el("span", { class: "faint" }, `Reading, ${percent(shown.read)}`)]),
      stopped && notice(String(stopped)),
      caveats.map((caveat) => notice(caveat)),
      shown.damaged > 0 && notice(`Damaged lines of records.jsonl are left out: ${count(shown.damaged)}. Run the same command again to repeat their samples.`));
    const charted = isEvaluation ? "Samples by score, from 0 to 1" : shown.has_groups ? "Rollouts by reward" : "Records by score";
    fill(summary, shown.stats.length > 0 && figures(shown.stats), histogram(charted, shown.histogram, filters, choose), curve(shown.curves, filters, choose));
    fill(tables, tablePanels(shown.tables, openTables), shown.notes.map((note) => el("p", { class: "faint" }, note)));
    drawFilters();
    drawCards(shown);
  }

  const content = el("div", { class: "content", hidden: true }, head, summary, tables, bar, grid, viewer.dialog);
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
  if (filters.record) await openRecord(filters.record).catch(toast);
}
