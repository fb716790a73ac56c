// The choice of a model. The browser remembers it, but keeps an API key only until the page is closed.
import { el, fill } from "./dom.js";
import { field, iconButton } from "./ui.js";

const INTERFACES = { "": "As it was trained, or else by calls", calls: "It calls functions", code: "It writes a cell of Python each turn" };
const keys = {};

function remembered() {
  try {
    return { providers: {}, ...JSON.parse(localStorage.chat) };
  } catch {
    return { providers: {} };
  }
}

let saved;

/** `options` is the reply of chat/options. `settings()` gives a question's `model` and its other settings. */
export function modelPicker({ providers, system, runs_cells: runsCells }) {
  if (!saved) {
    saved = remembered();
    if (providers[0].chosen) { // the command line wins
      saved.provider = providers[0].name;
      delete saved.providers[saved.provider];
    }
  }
  const offer = () => providers.find(({ name }) => name === saved.provider) ?? providers[0];
  const own = () => (saved.providers[offer().name] ??= {});
  const keep = (owner, name) => ({ target }) => {
    owner[name] = target.value;
    localStorage.chat = JSON.stringify(saved);
  };
  const input = (owner, name, attributes) =>
    el("input", { value: owner[name], input: keep(owner, name), spellcheck: "false", ...attributes });

  const node = el("div", { class: "picker" });
  const panel = el("div", { class: "settings panel", popover: "auto", id: "chat-settings" });
  const menu = el("select", { "aria-label": "Provider", change: (event) => {
    keep(saved, "provider")(event);
    draw();
  } }, providers.map(({ name, label }) => el("option", { value: name, selected: name === offer().name }, label)));
  const model = el("span");

  function draw() {
    const { name, is_remote, base_url, key_variable, has_key } = offer();
    const keyHint = has_key ? `By default the app's $${key_variable}.` : key_variable ? `The app has no $${key_variable}.` : "Only if the server wants one.";
    fill(model, input(own(), "model", { "aria-label": "Model", placeholder: offer().model || "The server's model" }));
    fill(panel,
      el("h2", {}, `${offer().label} settings`),
      is_remote && field("API key", input(keys, name, { type: "password", autocomplete: "off" }), `${keyHint} A key pasted here is never saved.`),
      is_remote && field("Server address", input(own(), "base_url", { placeholder: base_url || (offer().model ? "The provider's own" : "http://localhost:8000/v1") }),
        "The base_url, as the app's machine reaches it."),
      field("How the model uses tools", el("select", { disabled: !runsCells, change: keep(saved, "interface") },
        Object.entries(INTERFACES).map(([value, label]) => el("option", { value, selected: runsCells && value === saved.interface }, label))),
      !runsCells && "Cells need a code_executor with persistent=true, as in the tool set cpu_cells."),
      field("Most turns for a message", input(saved, "max_turns", { type: "number", min: 1, max: 100, placeholder: 12 })),
      field("System prompt", el("textarea", { rows: 6, input: keep(saved, "system") }, saved.system || system), "Empty means the default."));
  }
  draw();
  return {
    node: fill(node, menu, model, iconButton("settings", "Model settings", null, { popovertarget: panel.id }), panel),
    open: () => panel.showPopover(),
    settings: () => ({
      model: { provider: offer().name, model: own().model, base_url: own().base_url, api_key: keys[offer().name] },
      system: saved.system || undefined,
      interface: (runsCells && saved.interface) || undefined,
      max_turns: Number(saved.max_turns) || undefined,
    }),
  };
}
