// A model's text with the common Markdown styled. It builds nodes, so markup and links stay text.
import { el } from "./dom.js";

const MAX_STYLED = 50_000;
const ITEM = /^\s{0,8}(?:[-*•]|(\d{1,4})[.)])\s+/;
const ROW = /^\s*\|.*\|\s*$/;

const inline = (text) => text.split(/(`[^`\n]{1,500}`|\*\*[^*\n]{1,500}\*\*)/).map((part, at) =>
  at % 2 === 0 ? part : part[0] === "`" ? el("code", {}, part.slice(1, -1)) : el("b", {}, inline(part.slice(2, -2))));

function grid(lines) {
  const rows = lines.filter((line) => !/^[\s|:-]+$/.test(line)).map((line) => line.trim().slice(1, -1).split("|"));
  return el("div", { class: "scroll" }, el("table", {}, rows.map((cells, at) =>
    el("tr", {}, cells.map((cell) => el(at ? "td" : "th", {}, inline(cell.trim())))))));
}

function* blocks(text) {
  const lines = text.split("\n");
  let at = 0;
  const takeWhile = (test) => {
    const from = at;
    while (at < lines.length && test(lines[at])) at++;
    return lines.slice(from, at);
  };
  const isFence = (line) => line.trimStart().startsWith("```");
  const isPlain = (line) => line.trim() && !isFence(line) && !ITEM.test(line) && !ROW.test(line) && !/^#{1,6} /.test(line);
  while (at < lines.length) {
    const line = lines[at];
    if (isFence(line)) {
      at++;
      yield el("pre", {}, takeWhile((next) => !isFence(next)).join("\n"));
      at++;
    } else if (ITEM.test(line)) {
      const start = line.match(ITEM)[1];
      const items = takeWhile((next) => ITEM.test(next)).map((item) => el("li", {}, inline(item.replace(ITEM, ""))));
      yield el(start ? "ol" : "ul", { start }, items);
    } else if (ROW.test(line)) {
      yield grid(takeWhile((next) => ROW.test(next)));
    } else if (isPlain(line)) {
      yield el("p", {}, inline(takeWhile(isPlain).join("\n")));
    } else if (lines[at++].trim()) {
      yield el("h4", {}, inline(line.replace(/^#+ /, "")));
    }
  }
}

export const prose = (text) =>
  text.trim() && el("div", { class: "prose" }, text.length > MAX_STYLED ? el("p", {}, text) : [...blocks(text)]);

/** The text within the first pair of `tag`, and the text around it. An unclosed tag runs to the end. */
export function cut(text, tag) {
  const from = text.indexOf(`<${tag}>`);
  if (from < 0) return ["", text];
  const to = text.indexOf(`</${tag}>`, from);
  const within = text.slice(from + tag.length + 2, to < 0 ? undefined : to);
  return [within.trim(), text.slice(0, from) + (to < 0 ? "" : text.slice(to + tag.length + 3))];
}
