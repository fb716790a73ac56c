// Records in columns: the rollouts of one group, or the same sample in two runs.
import { get } from "./api.js";
import { badge, count, el, fill } from "./dom.js";
import { crumbs, link, pager, percent, pictureSource, poll, question, segments, signed } from "./runs_parts.js";
import { empty, enlarge, notice, spinner } from "./ui.js";
import { facts, figures, legend, picture, table, trajectory, verdict } from "./views.js";

const TONES = { better: "good", worse: "bad" };
const reading = (share) => el("div", { class: "empty faint" }, spinner(), `Reading, ${percent(share)}`);
const isPrompt = ([name]) => /^(question|truth|ground_truth)$/i.test(name);
const fieldsOf = (card, test) => Object.fromEntries(Object.entries(card.fields).filter(test));

/** What every column was asked stands once, above them. */
const prompt = (card) => el("div", { class: "prompt" }, facts(fieldsOf(card, isPrompt)), legend(card.marks));

function column(run, card, title, difference) {
  const source = pictureSource(run, 800);
  const hasPrompt = Object.entries(card.fields).some(isPrompt);
  return el("article", { class: "panel column" },
    el("div", { class: "row" }, el("b", { class: "clip", title: card.title }, title), difference, verdict(card)),
    el("button", { class: "thumbnail", "aria-label": "Enlarge", click: () => enlarge(picture(card, pictureSource(run))) }, picture(card, source)),
    el("div", { class: "body" },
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
    const scores = members.map((card) => card.score).filter((score) => score != null);
    const { step } = members[0];
    fill(content,
      el("div", { class: "title" }, crumbs([run, link("run", { run, view: "groups" })]),
        el("div", { class: "toolbar" }, el("h1", {}, step == null ? group : `Step ${step}, group ${group.slice(`${step}/`.length)}`),
          scores.length > 1 && new Set(scores).size === 1 && badge("equal scores: no advantage", "warn"),
          el("span", { class: "faint" }, [
            size > members.length ? `The best ${members.length} of ${count(size)}` : `${size} tries, the best first`,
            mean != null && `mean score ${mean.toFixed(2)}`].filter(Boolean).join(" · ")))),
      prompt(members[0]),
      el("div", { class: "columns" }, members.map((card, at) =>
        column(run, card, `Try ${at + 1}`, card.score != null && lead(card.score - mean, "Against the group's mean")))));
    return 3000;
  }).started;
}

export async function mountComparison(root, { query, signal }) {
  const filters = Object.fromEntries(query);
  const { a, b } = filters;
  const [summary, views, list, pair] = ["summary", "toolbar", "pairs panel", "pair"].map((name) => el("div", { class: name }));
  const search = el("input", { type: "search", placeholder: "Search", "aria-label": "Search", value: filters.search, input: () => choose({ search: search.value }) });
  const body = el("div", {}, summary, el("div", { class: "toolbar filters" }, search, views), el("div", { class: "comparison" }, list, pair));
  const holder = el("div");
  const name = (letter, run) => [el("span", { class: "letter" }, letter), el("a", { href: link("run", { run }) }, run)];
  root.append(el("div", { class: "content wide" },
    el("div", { class: "title" }, crumbs(), el("h1", { class: "toolbar" }, name("A", a), name("B", b))), holder));
  let chosen = null;
  let wasDrawn = "";

  function choose(changes) {
    Object.assign(filters, { start: "" }, changes);
    history.replaceState(null, "", link("compare", filters));
    asking.now();
  }

  async function open(item) {
    chosen = item.at;
    for (const row of list.children) row.ariaPressed = String(row.value === String(chosen));
    const [first, second] = await Promise.all([[a, item.at], [b, item.other.at]].map(([run, at]) => get("runs/record", { query: { run, at }, signal })));
    if (chosen !== item.at) return;
    fill(pair, prompt(first), el("div", { class: "columns" },
      column(a, first, `A · ${a}`), column(b, second, `B · ${b}`, item.change !== "unscored" && lead(second.score - first.score, "Against A"))));
  }

  function draw(reply) {
    const { pairs, means, changes, items } = reply;
    if (!pairs && !filters.search) {
      return fill(holder, empty("These runs share no sample", "Records are paired by their id and question, and rollouts by their question. Choose two runs on the same data."));
    }
    if (!body.isConnected) fill(holder, body);
    fill(summary, reply.notes.map((note) => notice(note)), figures([
      { label: "Samples in both", value: count(pairs) },
      ...(means[0] == null ? [] : [
        { label: "Mean score of A", value: means[0].toFixed(3) },
        { label: "Mean score of B", value: means[1].toFixed(3) },
        { label: "B is better on", value: count(changes.better ?? 0), tone: "good" },
        { label: "B is worse on", value: count(changes.worse ?? 0), tone: "bad" }])]));
    const kinds = ["better", "worse", "same", "unscored"].filter((kind) => changes[kind] || kind === filters.change);
    fill(views, segments([["", "All"], ...kinds.map((kind) => [kind, kind[0].toUpperCase() + kind.slice(1)])], filters.change, (change) => choose({ change })),
      pager(reply, (start) => choose({ start })));
    fill(list, items.map((item) => el("button", { value: item.at, "aria-pressed": String(item.at === chosen), click: () => open(item) },
      el("span", { class: "clip" }, item.title),
      item.change !== "unscored" && el("span", { class: `score ${TONES[item.change] ?? "faint"}` }, `${item.score.toFixed(2)} → ${item.other.score.toFixed(2)}`),
      el("small", { class: "clip faint" }, question(item)))));
    if (!items.length) return fill(pair, (chosen = null));
    if (!items.some((item) => item.at === chosen)) return open(items[0]);
  }

  const asking = poll(root, signal, async (mine) => {
    const reply = await get("runs/compare", { query: filters, signal: mine });
    if (reply.read < 1) {
      if (!wasDrawn) fill(holder, reading(reply.read));
      return 0;
    }
    if (wasDrawn !== (wasDrawn = JSON.stringify([reply, filters]))) await draw(reply);
    return reply.runs.some((run) => run.state === "live") ? 3000 : null;
  });
  await asking.started;
}
