// The Dashboard: what each tool's replicas are doing, and which tool holds the work up.
import { get } from "./api.js";
import { Voice } from "./dashboard-sound.js";
import { STATES, Timeline, cause, palette } from "./dashboard-timeline.js";
import { badge, count, el, fill, seconds } from "./dom.js";
import { icon, iconButton, noTools } from "./ui.js";

const POLL_MS = 1000;
const WINDOWS = { 30: "30 s", 60: "1 min", 300: "5 min" };
const KEPT_S = 300;
const TICKS = 6;
const MOST_INCIDENTS = 8;
const UNKNOWN = { replicas: 0, calls_per_s: 0, hits: null, merged: null }; // a pool's figures while the app does not answer

const pools = new Map(); // by name; they outlast a visit, with the cursor that they are up to
let cursor = "";
let windowS = 60;

const toSpan = ([slot, state, start, end, node, detail, calls, idle]) => ({ slot, state, start, end, node, detail, calls, idle });
const toSample = ([at, length, queued, calls, , , faults]) => ({ at, seconds: length, queued, calls, faults });
const percent = (share) => (share == null ? "–" : `${Math.round(share * 100)}%`);
const rate = (value) => (value >= 100 ? count(Math.round(value)) : value.toFixed(1));
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const lasting = (pool) => pool.open.filter((span) => span.end == null);

function absorb(news) {
  cursor = news.cursor;
  for (const name of pools.keys()) if (!news.tools.some((tool) => tool.name === name)) pools.delete(name);
  news.tools.forEach((tool, number) => {
    const known = pools.get(tool.name) ?? { voice: new Voice(number) };
    const [ended, open] = [tool.ended.map(toSpan), tool.open.map(toSpan)];
    const kept = (items, time) => (tool.afresh ? [] : items.filter((item) => item[time] > news.now - KEPT_S));
    const spans = [...kept(known.spans, "end"), ...ended];
    const samples = [...kept(known.samples, "at"), ...tool.samples.map(toSample)];
    pools.set(tool.name, Object.assign(known, tool, { spans, open, samples }));
    known.voice.hear([...ended, ...open], news.now);
  });
}

/** A tool's row. Only its words are rebuilt, so that a click or a tooltip survives an update. */
function toolRow(pool) {
  const [title, about, numbers] = [el("div", { class: "row" }), el("p", { class: "faint" }), el("div", { class: "numbers" })];
  const timeline = new Timeline(pool);
  const showSound = () => (fill(sound, icon(pool.voice.on ? "sound" : "mute")).ariaPressed = pool.voice.on);
  const sound = iconButton("mute", `Sound for ${pool.name}`, () => {
    pool.voice.toggle();
    showSound();
  });
  showSound();
  const node = el("section", { class: "tool", "aria-label": pool.name },
    el("div", { class: "name" }, sound, el("div", {}, title, about)), timeline.node, numbers);

  function update(verdict) {
    const { figures, status, state, outcomes } = pool;
    const isBottleneck = verdict.bottleneck === pool.name;
    node.classList.toggle("bottleneck", isBottleneck);
    fill(title, el("h2", { class: "clip", title: pool.name }, pool.name));
    fill(about, state !== "up" ? badge(state === "silent" ? "not answering" : "stopped", "bad")
      : figures.is_failing ? badge("failing", "bad")
      : !figures.replicas && figures.starting ? badge("starting", "warn")
      : `${plural(figures.replicas, "replica")}, ${percent(figures.busy)} busy`);
    const spread = (times) => status && `Over the last 2,048 calls: ${Object.entries(times).map(([rank, time]) => `${rank} ${seconds(time)}`).join(", ")}`;
    const figure = (label, value, tone, hint) => el("span", { class: tone, title: hint, "data-label": label }, value);
    const { bad_call: refused = 0, tool_error: errors = 0, fault: faults = 0 } = outcomes;
    const answered = `Of ${plural(sum(Object.values(outcomes), (number) => number), "call")}`;
    fill(numbers,
      figure("Queue", status ? count(status.queued) : "–", isBottleneck && "warn"),
      figure("Wait", figures.wait_s == null ? "–" : seconds(figures.wait_s), isBottleneck && "warn", spread(status?.wait_s)),
      figure("Run", status?.run_s.p99 ? seconds(status.run_s.p50) : "–", null, spread(status?.run_s)),
      figure("Calls/s", rate(figures.calls_per_s), null, status && `${status.mean_batch_size.toFixed(1)} calls in a batch`),
      figure("Cached", percent(figures.hits), null, `Another ${percent(figures.merged ?? 0)} merged with a call in flight`),
      figure("Bad calls", count(refused), refused ? "warn" : "faint", answered),
      figure("Errors", count(errors), errors ? "bad" : "faint", answered),
      figure("Faults", count(faults), faults ? "bad" : "faint", `${plural(pool.restarts, "restart")}, ${count(pool.retries)} retried`));
  }
  return { node, timeline, update };
}

function totals(all) {
  const calls = sum(all, (pool) => pool.figures.calls_per_s);
  const spared = sum(all, ({ figures }) => figures.calls_per_s * (figures.hits + figures.merged));
  const faults = sum(all, (pool) => pool.outcomes.fault ?? 0);
  const stat = (label, value, tone) => el("div", { class: "stat" }, el("span", { class: "faint" }, label), el("b", { class: tone }, value));
  return [
    stat("Calls a second", rate(calls)),
    stat("Queued", all.some((pool) => pool.status) ? count(sum(all, (pool) => pool.status?.queued ?? 0)) : "–"),
    stat("Cached or merged", percent(calls ? spared / calls : null)),
    stat("Replicas up", `${sum(all, (pool) => pool.figures.replicas)} of ${sum(all, (pool) => lasting(pool).length)}`),
    stat("Restarts", count(sum(all, (pool) => pool.restarts))),
    stat("Faults", count(faults), faults > 0 && "bad"),
  ];
}

function nodes(all) {
  const replicas = all.filter((pool) => pool.state !== "silent").flatMap((pool) => lasting(pool).map((span) => ({ ...span, tool: pool.name })));
  return [...Map.groupBy(replicas, (replica) => replica.node || "not placed yet")].map(([name, here]) =>
    el("li", {}, el("b", { class: "clip" }, name), el("span", { class: "hosted" },
      [...Map.groupBy(here, (replica) => replica.tool)].map(([tool, own]) =>
        el("span", {}, tool, own.map(({ slot, state }) => el("i", { class: state, title: `Replica ${slot}: ${state}` })))))));
}

function incidents(all, now) {
  const deaths = all.flatMap((pool) => [...pool.spans, ...pool.open].filter((span) => span.state === "dead").map((span) => ({ pool, span })));
  if (!deaths.length) return el("li", { class: "faint" }, "No replica has died in the last 5 minutes.");
  return deaths.sort((one, other) => other.span.start - one.span.start).slice(0, MOST_INCIDENTS).map(({ pool, span }) =>
    el("li", {}, el("time", { class: "faint" }, new Date(Date.now() - (now - span.start) * 1000).toLocaleTimeString("en-GB")),
      el("span", {}, el("b", {}, `${pool.name}, replica ${span.slot}`), span.node && ` on ${span.node}`, `: ${cause(span)}`)));
}

export async function mount(root, { site, signal }) {
  if (!site.toolkit) return fill(root, noTools());
  const [verdict, stats, axis] = [el("div", { class: "verdict" }), el("div", { class: "stats" }), el("div", { class: "axis faint" })];
  const [table, nodeList, deathList] = [el("div"), el("ul", { class: "nodes" }), el("ul", { class: "deaths" })];
  const windows = Object.entries(WINDOWS).map(([length, label]) =>
    el("button", { class: "ghost", value: length, click: () => setWindow(Number(length)) }, label));
  const pause = el("button", { class: "ghost", "aria-pressed": "false", click: () => {
    pausedAt = pausedAt == null ? now() : null;
    pause.ariaPressed = pausedAt != null;
  } }, "Pause");
  const heads = ["Queue", "Wait", "Run", "Calls/s", "Cached", "Bad calls", "Errors", "Faults"].map((label) => el("span", {}, label));
  const legend = [...STATES, "queue"].map((state) => el("span", {}, el("i", { class: state }), state));
  fill(root, el("div", { class: "content" },
    el("div", { class: "toolbar" }, verdict, el("div", { class: "actions" }, windows, pause)),
    stats,
    el("div", { class: "panel tools" },
      el("div", { class: "tool heads faint" }, el("span", {}, "Tool"), axis, el("div", { class: "numbers" }, heads)),
      table,
      el("div", { class: "legend faint" }, legend, el("span", { class: "spacer" }), "Wait, rates and shares cover the last 10 seconds.")),
    el("div", { class: "below" },
      el("section", { class: "panel padded" }, el("h3", {}, "Nodes"), nodeList),
      el("section", { class: "panel padded" }, el("h3", {}, "Deaths"), deathList))));

  const rows = new Map();
  let colours = palette(root);
  let [latest, heardAt, pausedAt] = [0, 0, null];
  const now = () => latest + Math.min(3, (performance.now() - heardAt) / 1000); // without news, time stops
  const say = (tone, title, detail) => fill(verdict, el("i", { class: tone }), el("div", {}, el("h1", {}, title), el("p", { class: "faint" }, detail)));

  function draw() {
    const to = pausedAt ?? now();
    if (!document.hidden) for (const row of rows.values()) row.timeline.draw(to - windowS, to, TICKS, colours);
  }
  function setWindow(length) {
    windowS = length;
    for (const button of windows) button.ariaPressed = Number(button.value) === length;
    fill(axis, Array.from({ length: TICKS }, (_, tick) => el("span", {}, `−${(length * (TICKS - tick)) / TICKS} s`)));
    draw();
  }
  function show(news) {
    const all = [...pools.values()];
    if (all.length !== rows.size || !all.every((pool) => rows.has(pool))) {
      rows.clear();
      fill(table, all.map((pool) => rows.set(pool, toolRow(pool)).get(pool).node));
    }
    say(news.verdict.tone, news.verdict.title, news.verdict.detail);
    for (const row of rows.values()) row.update(news.verdict);
    fill(stats, totals(all));
    fill(nodeList, nodes(all));
    fill(deathList, incidents(all, news.now));
  }
  async function poll() {
    try {
      if (document.hidden && ![...pools.values()].some((pool) => pool.voice.on)) return;
      const news = await get("dashboard", { query: { after: cursor }, signal });
      [latest, heardAt] = [news.now, performance.now()];
      absorb(news);
      if (pausedAt == null) show(news);
    } catch (error) {
      if (!error.expected) throw error;
      for (const pool of pools.values()) Object.assign(pool, { state: "silent", status: null, figures: UNKNOWN });
      show({ now: now(), verdict: { tone: "bad", title: "Out of touch", detail: error.message } });
    } finally {
      if (!signal.aborted) setTimeout(poll, POLL_MS);
    }
  }
  function animate() {
    draw();
    if (!signal.aborted) setTimeout(animate, Math.max(125, (windowS * 1000) / (axis.clientWidth || 600))); // a pixel a step
  }

  addEventListener("themechange", () => (colours = palette(root)), { signal });
  setWindow(windowS);
  await poll();
  animate();
}
