// Runs: the list at `#/runs`, and under it `run`, `group` and `compare`. The address holds every filter.
import { get } from "./api.js";
import { count, el, fill } from "./dom.js";
import { mountRun } from "./runs_run.js";
import { link, poll, stateBadge } from "./runs_parts.js";
import { mountComparison, mountGroup } from "./runs_side_by_side.js";
import { ago, empty, icon } from "./ui.js";

const FIGURES = { n: "questions", samples: "samples", rollouts: "rollouts", objects: "objects", score: "score", reward: "reward", failed: "failed", faults: "faults", errors: "errors" };
const PROBLEMS = ["failed", "faults", "errors"];

function headline({ headline: figures = {}, is_evaluation: isEvaluation }) {
  const digits = { score: 2, reward: 3 }; // as on the run's own page
  return Object.entries({ ...FIGURES, ...(isEvaluation && { failed: "failed or not run" }) })
    .filter(([key]) => typeof figures[key] === "number" && (figures[key] || !PROBLEMS.includes(key)))
    .map(([key, label]) => el("span", { class: PROBLEMS.includes(key) && "bad" },
      el("b", {}, key in digits ? figures[key].toFixed(digits[key]) : count(figures[key])), ` ${label}`));
}

async function mountList(root, { signal }) {
  const chosen = new Set();
  let found = { runs: [] };
  const search = el("input", { type: "search", placeholder: "Search", "aria-label": "Search", input: draw });
  const compare = el("button", { disabled: true, title: "Tick two runs", click: () => {
    const [a, b] = chosen;
    location.hash = link("compare", { a, b });
  } }, icon("columns"), "Compare two");
  const place = el("p", { class: "faint" });
  const list = el("div");

  function row(run) {
    const tick = el("input", { type: "checkbox", checked: chosen.has(run.name), disabled: Boolean(run.error),
      "aria-label": `Compare ${run.name}`, change: () => {
        chosen[tick.checked ? "add" : "delete"](run.name);
        compare.disabled = chosen.size !== 2;
      } });
    return el("tr", {}, el("td", {}, tick),
      el("td", {}, el("a", { href: link("run", { run: run.name }) }, run.name)),
      el("td", {}, stateBadge(run.state)), el("td", {}, run.pipeline), el("td", {}, run.model),
      el("td", { class: "headline faint" }, run.error ?? headline(run)),
      el("td", { class: "faint" }, run.changed_at > 0 && ago(run.changed_at)));
  }

  function draw() {
    const words = search.value.toLowerCase();
    const runs = found.runs.filter((run) => `${run.name} ${run.pipeline} ${run.model ?? ""}`.toLowerCase().includes(words));
    const header = ["", "Run", "State", "Pipeline", "Model", "Result", "Written"].map((name) => el("th", {}, name));
    fill(list, found.runs.length
      ? el("div", { class: "panel scroll" }, el("table", { class: "list" }, el("tr", {}, header), runs.map(row)))
      : empty("No runs yet", ["Make one with ", el("code", {}, "toolshed demo"), ", or name the folder of yours with ",
        el("code", {}, "toolshed ui --runs DIR"), "."]));
  }

  root.append(el("div", { class: "content" },
    el("div", { class: "toolbar title" }, el("div", { class: "spacer" }, el("h1", {}, "Runs"), place), search, compare), list));
  await poll(root, signal, async () => {
    const now = await get("runs", { signal });
    if (JSON.stringify(now) !== JSON.stringify(found)) {
      found = now;
      fill(place, found.roots.length > 0 && `In ${found.roots.join(", ")}`);
      draw();
    }
    return 5000;
  }).started;
}

export const mount = (root, context) =>
  (new Map([["run", mountRun], ["group", mountGroup], ["compare", mountComparison]]).get(context.path[0]) ?? mountList)(root, context);
