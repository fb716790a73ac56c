// A run's two charts. A click on either filters the records.
import { count, el, svg } from "./dom.js";

const short = (number) => String(Number(number.toPrecision(3)));
const chart = (title, aside, body, left, right) =>
  el("div", { class: "panel chart" },
    el("div", { class: "row faint" }, el("span", {}, title), aside), body,
    el("div", { class: "row faint axis" }, el("span", {}, left), el("span", {}, right)));

export function histogram(title, bins, filters, choose) {
  if (!bins.length) return null;
  const most = Math.max(...bins.map((bin) => bin.count));
  const [low, high] = [filters.min || -Infinity, filters.max || Infinity].map(Number);
  const bars = bins.map((bin) => {
    const label = `${short(bin.from)} to ${short(bin.to)}: ${count(bin.count)}`;
    const isChosen = low === bin.min && high === bin.max;
    return el("button", { title: label, "aria-label": `Scores from ${label}`, disabled: !bin.count,
      class: (bin.max < low || bin.min > high) && "out",
      click: () => choose(isChosen ? { min: "", max: "" } : { min: String(bin.min), max: String(bin.max) }) },
    el("i", { style: { height: `${(100 * bin.count) / most}%` } }));
  });
  return chart(title, null, el("div", { class: "bars" }, bars), short(bins[0].from), short(bins.at(-1).to));
}

export function curve({ training, validation }, filters, choose) {
  const points = [...training, ...validation];
  const steps = [...new Set(points.map(([step]) => step))].sort((a, b) => a - b);
  if (steps.length < 2) return null;
  const [low, high] = [Math.min, Math.max].map((pick) => pick(...points.map(([, mean]) => mean)));
  const x = (step) => (100 * (step - steps[0])) / (steps.at(-1) - steps[0]);
  const y = (mean) => (high > low ? 94 - (88 * (mean - low)) / (high - low) : 50);
  const line = (series, kind) => svg("path", { class: kind,
    d: series.map(([step, mean], at) => `${at ? "L" : "M"}${x(step)} ${y(mean)}h0`).join("") });
  const width = 100 / (steps.length - 1);
  const columns = steps.map((step) => {
    const isChosen = filters.step === String(step);
    return svg("rect", { x: x(step) - width / 2, width, height: 100, class: isChosen && "chosen", click: () => choose({ step: isChosen ? "" : String(step) }) },
      svg("title", {}, `Step ${step}: ${points.filter(([at]) => at === step).map(([, mean]) => mean.toFixed(3)).join(", validation ")}`));
  });
  const aside = [validation.length > 0 && el("span", { class: "good" }, "validation"), el("span", {}, `${low.toFixed(2)} to ${high.toFixed(2)}`)];
  return chart("Mean reward by step", aside,
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": "Mean reward by step" },
      line(training, "training"), line(validation, "validation"), columns), steps[0], steps.at(-1));
}
