// A conversation's messages. A call appears with its turn, and its reply fills it in.
import { el, fill, outcomeBadge, seconds, shown } from "./dom.js";
import { cut, prose } from "./prose.js";
import { spinner, thumbnail } from "./ui.js";
import { traceback } from "./views.js";

const SHORT = 400;
const FEW = 6; // more images than this are shown small
const pictures = (images, alt) => images.length > 0 && el("div", { class: "pictures" }, images.map((image) => thumbnail(image, alt)));

/** A user's message. With a video, a line for each image stands before the words, and here becomes its caption. */
function asked({ text, images, indices }) {
  const marks = [...text.matchAll(/^(.*): <image>$/gm)].slice(0, images.length);
  const hasCaptions = images.length > 0 && marks.length === images.length;
  const words = hasCaptions ? text.slice(marks.at(-1).index + marks.at(-1)[0].length + 1) : text;
  const figure = (image, at) => el("figure", {}, thumbnail(image, "Your image", images.length > FEW ? 240 : 720),
    el("figcaption", { class: "faint" }, hasCaptions ? marks[at][1] : indices[at] != null && `Image ${indices[at]}`));
  return el("div", { class: "asked" },
    images.length > 0 && el("div", { class: images.length > FEW ? "pictures many" : "pictures" }, images.map(figure)),
    words && el("div", { class: "text" }, words));
}

function argumentList(given) {
  if (typeof given !== "object" || given === null) return el("span", {}, shown(given));
  return Object.entries(given).map(([name, value]) => {
    const isVariable = typeof value === "string" && /^\$\w+$/.test(value);
    const text = isVariable || (typeof value === "string" && value.includes("\n")) ? value : JSON.stringify(value);
    return el("span", {}, el("i", {}, `${name} `), isVariable ? el("em", {}, text) : text);
  });
}

const answerBox = (answer) => el("div", { class: "answer" }, el("span", { class: "faint" }, "Answer"), prose(answer));

/** A cell's code stands in its turn's text, so its card has only the output. */
function callCard(node, call, reply) {
  const isCell = node.classList.contains("cell");
  const { source, run_s } = reply?.served ?? {};
  const text = reply?.has_answer ? cut(reply.text, "answer")[1].trim() : reply?.text ?? "";
  const words = el("pre", { class: text.length > SHORT && "folded" }, text);
  const unfold = ({ target }) => {
    words.className = "";
    target.remove();
  };
  return fill(node,
    el("div", { class: "row" }, el("code", {}, isCell ? "Output" : call.name),
      source && el("span", { class: "faint" }, source === "computed" ? seconds(run_s) : source),
      reply ? outcomeBadge(reply.outcome) : spinner()),
    !isCell && el("div", { class: "arguments" }, argumentList(call.arguments)),
    reply && (text || reply.images.length > 0) && el("div", { class: "reply" },
      el("div", {}, words,
        text.length > SHORT && el("button", { class: "more", click: unfold }, "Show all"),
        reply.outcome === "fault" && el("p", { class: "faint" }, "The model does not see this call."),
        traceback(reply.served?.traceback)),
      pictures(reply.images, `The picture from ${call.name}`)));
}

/** `add(message)` appends to `node`, in the order in which the server gives the messages. */
export function createThread() {
  const node = el("div", { class: "thread", role: "log", "aria-label": "Conversation" });
  const waiting = new Map();

  function turn({ text, reasoning, calls, cells }) {
    const [thought, rest] = cut(text, "think");
    const [answer, words] = cells.length ? ["", rest] : cut(rest, "answer");
    const thinking = [reasoning, thought].filter(Boolean).join("\n\n");
    waiting.clear();
    return el("div", { class: "turn" },
      thinking && el("details", { class: "thinking", open: thinking.length <= SHORT }, el("summary", {}, "Reasoning"), prose(thinking)),
      prose(words),
      answer && answerBox(answer),
      !thinking && !rest.trim() && !calls.length && el("p", { class: "faint" }, "The model's reply was empty."),
      calls.map((call) => waiting.set(call.id, callCard(el("div", { class: cells.includes(call.id) ? "call cell panel" : "call panel" }), call)).get(call.id)));
  }

  function add(message) {
    if (message.role === "user") {
      node.append(asked(message));
    } else if (message.role === "assistant") {
      node.append(turn(message));
    } else if (waiting.has(message.call?.id)) {
      callCard(waiting.get(message.call.id), message.call, message);
      if (message.has_answer) waiting.get(message.call.id).after(answerBox(cut(message.text, "answer")[0]));
      waiting.delete(message.call.id);
    }
  }

  const partial = el("div", { class: "turn partial" });
  /** The turn that the model is writing, or none. */
  function showPartial({ text = "", reasoning = "" }) {
    if (!text && !reasoning) return partial.remove();
    const [thought, words] = cut(text, "think");
    const thinking = [reasoning, thought].filter(Boolean).join("\n\n");
    node.append(fill(partial, thinking && el("div", { class: "thinking" }, prose(thinking)), prose(words)));
  }
  return { node, add, showPartial, isCalling: () => waiting.size > 0 };
}
