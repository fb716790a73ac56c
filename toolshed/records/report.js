import { count, el, fill, shown } from "./dom.js";
import { cardButton, figures, recordViewer, table } from "./views.js";

const PAGE = 48;
const blocks = (kind) => [...document.querySelectorAll(`script.${kind}`)];
const head = JSON.parse(blocks("head")[0].textContent);
const cards = blocks("cards").flatMap((block) => JSON.parse(block.textContent));
cards.forEach((card, index) => (card.index = index));
let matches = cards;
let first = 0;

function source(ref) {
  if (!/^blobs\/[0-9a-f]+\.(png|jpg)$/.test(ref.blob)) return null;
  return document.getElementById(ref.blob)?.textContent ?? ref.blob;
}

async function details({ index }) {
  const packed = blocks("details")[Math.floor(index / head.block)].textContent;
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return (await new Response(unpacked).json())[index % head.block];
}

const viewer = recordViewer(source, async (position) =>
  ({ ...matches[position], ...(await details(matches[position])) }), () => matches.length);

const grid = el("div", { class: cards.length <= 4 ? "grid few" : "grid" });
const range = el("span", { class: "faint", "aria-live": "polite" });
const back = el("button", { click: () => show(first - PAGE), "aria-label": "Previous page" }, "←");
const forward = el("button", { click: () => show(first + PAGE), "aria-label": "Next page" }, "→");
function show(from) {
  first = from;
  const page = matches.slice(first, first + PAGE);
  fill(grid, page.map((card, at) => cardButton(card, source, () => viewer.open(first + at))));
  range.textContent = page.length
    ? `${count(first + 1)}–${count(first + page.length)} of ${count(matches.length)}` : "Nothing matches";
  back.disabled = first === 0;
  forward.disabled = first + PAGE >= matches.length;
  back.hidden = forward.hidden = cards.length <= PAGE;
}

const facets = new Map();
for (const card of cards) {
  for (const [name, values] of Object.entries(card.facets ?? {})) {
    const tally = facets.get(name) ?? facets.set(name, new Map()).get(name);
    for (const value of new Set([values].flat().map(shown))) tally.set(value, (tally.get(value) ?? 0) + 1);
  }
}
const search = el("input", { type: "search", placeholder: "Search", "aria-label": "Search", input: narrow });
const menus = [...facets].filter(([, tally]) => tally.size > 0).map(([name, tally]) =>
  el("select", { name, "aria-label": name, change: narrow }, el("option", {}, `${name}: all`),
    [...tally.keys()].sort().map((value) => el("option", { value }, `${value} (${count(tally.get(value))})`))));
function narrow() {
  const words = search.value.toLowerCase();
  const chosen = menus.filter((menu) => menu.selectedIndex > 0);
  matches = cards.filter((card) =>
    chosen.every((menu) => [card.facets?.[menu.name] ?? []].flat().map(shown).includes(menu.value)) &&
    `${card.title} ${card.caption ?? ""}`.toLowerCase().includes(words));
  show(0);
}

document.title = head.title;
document.body.append(fill(new DocumentFragment(), [
  el("h1", {}, head.title),
  el("p", { class: "faint" }, head.about),
  head.warning ? el("p", { class: "warning", role: "alert" }, head.warning) : null,
  figures(head.stats),
  el("div", { class: "panels" }, head.tables.map((one) =>
    el("details", { class: "panel", open: !one.folded }, el("summary", {}, one.title), table(one)))),
  head.notes.map((note) => el("p", { class: "faint" }, note)),
  el("div", { class: "bar" }, search, menus, range, back, forward),
  grid,
  viewer.dialog,
]));
show(0);
