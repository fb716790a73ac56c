// Records in columns: the rollouts of one group, or the same question in two runs.
import { get } from "./api.js";
import { badge, count, el, fill } from "./dom.js";
import { crumbs, filterMenus, link, pager, percent, pictureSource, poll, question, segments, signed, tablePanels } from "./runs_parts.js";
import { empty, enlarge, notice, spinner } from "./ui.js";
import { facts, figures, legend, picture, table, trajectory, verdict } from "./views.js";

const TONES = { gained: "good", lost: "bad" };
const reading = (share) => el("div", { class: "empty faint" }, spinner(), `Reading, ${percent(share)}`);
const isPrompt = ([name]) => /^(question|truth|ground_truth)$/i.test(name);
const fieldsOf = (card, test) => Object.fromEntries(Object.entries(card.fields).filter(test));

/** What every column was asked stands once, above them. */
function prompt(run, card) {
  const images = card.question_images.map((image, at) => {
    const whole = () => enlarge(el("img", { src: pictureSource(run)(image), alt: `Image ${at}` }));
    return el("button", { class: "thumbnail", click: whole }, el("img", { src: pictureSource(run, 400)(image), alt: `Image ${at}` }), el("span", {}, String(at)));
  });
  return [
    el("div", { class: "prompt" }, facts(fieldsOf(card, isPrompt)), legend(card.marks)),
    images.length > 1 && el("div", { class: "question-images" }, images)];
}

function column(run, card, title, difference, more) {
  const source = pictureSource(run, 800);
  const hasPrompt = Object.entries(card.fields).some(isPrompt);
  return el("article", { class: "panel column" },
    el("div", { class: "row" }, el("b", { class: "clip", title: card.title }, title), difference, verdict(card)),
    el("button", { class: "thumbnail", "aria-label": "Enlarge", click: () => enlarge(picture(card, pictureSource(run))) }, picture(card, source)),
    el("div", { class: "body" }, more,
      card.error && el("p", { class: "warning" }, card.error),
      facts(fieldsOf(card, (field) => !isPrompt(field))),
      !hasPrompt && card.table && table(card.table),
      trajectory(hasPrompt ? { ...card, messages: [] } : card, source)));
}

const lead = (difference, title) => Math.abs(difference) >= 0.005 &&
  el("span", { class: difference > 0 ? "good" : "bad", title }, signed(difference));

export async function mountGroup(root, { query, signal }) {
  const { run, group } = Object.fromEntries(query);
  const content = root.appendChild(el("div", { class: "content wide" }));
  let size = 0;
  await poll(root, signal, async () => {
    const reply = await get("runs/group", { query: { run, group }, signal });
    if (reply.read < 1) {
      if (!size) fill(content, reading(reply.read));
      return 0;
    }
    if (size === (size = reply.size)) return 3000;
    const { members, mean } = reply;
    const { step } = members[0];
    fill(content,
      el("div", { class: "title" }, crumbs([run, link("run", { run, view: "groups" })]),
        el("div", { class: "toolbar" }, el("h1", {}, step == null ? group : `Step ${step}, group ${group.slice(`${step}/`.length)}`),
          reply.has_equal_rewards && badge("equal rewards: no advantage", "warn"),
          el("span", { class: "faint" }, [
            size > members.length ? `The best ${members.length} of ${count(size)}` : `${size} tries, the best first`,
            mean != null && `mean ${reply.is_evaluation ? "score" : "reward"} ${mean.toFixed(2)}`].filter(Boolean).join(" · ")))),
      prompt(run, members[0]),
      el("div", { class: "columns" }, members.map((card, at) =>
        column(run, card, `Try ${at + 1}`, card.score != null && lead(card.score - mean, "Against the group's mean")))));
    return 3000;
  }).started;
}

export async function mountComparison(root, { query, signal }) {
  const filters = Object.fromEntries(query);
  const { a, b } = filters;
  const [notes, summary, tables, views, list, pair] = ["notes", "summary", "tables", "toolbar", "pairs panel", "pair"].map((name) => el("div", { class: name }));
  const search = el("input", { type: "search", placeholder: "Search", "aria-label": "Search", value: filters.search, input: () => choose({ search: search.value }) });
  const menus = filterMenus(["benchmark", "type", "task"], filters, choose);
  const openTables = {};
  const body = el("div", {}, notes, summary, tables,
    el("div", { class: "toolbar filters" }, search, menus.nodes, views), el("div", { class: "comparison" }, list, pair));
  const holder = el("div");
  const name = (letter, run) => [el("span", { class: "letter" }, letter), el("a", { href: link("run", { run }) }, run)];
  root.append(el("div", { class: "content wide" },
    el("div", { class: "title" }, crumbs(), el("h1", { class: "toolbar" }, name("A", a), name("B", b))), holder));
  let chosen = null;
  let wasDrawn = "";

  const remember = () => history.replaceState(null, "", link("compare", filters));
  function choose(changes) {
    Object.assign(filters, { start: "" }, changes);
    remember();
    asking.now();
  }

  async function open(item) {
    chosen = item.title;
    for (const row of list.children) row.ariaPressed = String(row.value === chosen);
    const sides = [["A", a, item.a], ["B", b, item.b]];
    const cards = await Promise.all(sides.map(([, run, { id }]) => get("runs/record", { query: { run, id }, signal })));
    if (chosen !== item.title) return;
    const others = (run, { tries, group, score }) => tries > 1 && el("p", { class: "faint tries" },
      `The nearest to the mean of ${score.toFixed(2)}, of `, el("a", { href: link("group", { run, group }) }, `${count(tries)} tries`), ".");
    fill(pair, prompt(a, cards[0]), el("div", { class: "columns" },
      sides.map(([letter, run, side], at) => column(run, cards[at], `${letter} · ${run}`, null, others(run, side)))));
  }

  function draw(reply) {
    const { items, titles } = reply;
    const warnings = reply.notes.map((note) => notice(note));
    if (!reply.pairs) {
      return fill(holder, warnings, empty("These runs answered no question in common", "Questions are paired by what they ask. Choose two runs on the same data."));
    }
    if (!body.isConnected) fill(holder, body);
    fill(notes, warnings);
    fill(summary, figures(reply.stats));
    fill(tables, tablePanels(reply.tables, openTables));
    menus.draw(reply.facets);
    fill(views, reply.stats.length > 1 && segments([["", "All"], ["gained", titles.gained], ["lost", titles.lost], ["same", "The rest"]], filters.change, (change) => choose({ change })),
      pager(reply, (start) => choose({ start })));
    const pick = (item) => {
      filters.question = item.title;
      remember();
      return open(item);
    };
    fill(list, items.map((item) => el("button", { value: item.title, "aria-pressed": String(item.title === chosen), click: () => pick(item) },
      el("span", { class: "clip" }, item.title),
      item.a.score != null && item.b.score != null &&
        el("span", { class: `score ${TONES[item.change] ?? "faint"}` }, `${item.a.score.toFixed(2)} → ${item.b.score.toFixed(2)}`),
      el("small", { class: "clip faint" }, question(item)))));
    if (!items.length) return fill(pair, (chosen = null));
    if (!items.some((item) => item.title === chosen)) return open(items.find((item) => item.title === filters.question) ?? items[0]);
  }

  const asking = poll(root, signal, async (mine) => {
    const reply = await get("runs/compare", { query: filters, signal: mine });
    if (reply.read < 1) {
      if (!wasDrawn) fill(holder, reading(reply.read));
      return 0;
    }
    if (wasDrawn !== (wasDrawn = JSON.stringify([reply, filters.change]))) await draw(reply);
    return reply.runs.some((run) => run.state === "live") ? 3000 : null;
  });
  await asking.started;
}
