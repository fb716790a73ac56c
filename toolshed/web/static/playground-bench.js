// This browser's playground on the server. Calls wait their turn there, so a reload loses none of them.
import { get, post, remove } from "./api.js";

const POLL_MS = 400;
const GONE = 410;

export class Bench {
  /** `onChange(before)` is called when `state` or `waiting()` has changed, with the state before. */
  constructor(signal, onChange) {
    Object.assign(this, { signal, onChange, sent: [] });
  }

  /** Load the playground that this browser used last. */
  async open() {
    this.state = await get("playground", { query: { bench: localStorage.playground }, signal: this.signal });
    this.#follow();
  }

  /** The names of the calls that run or wait, in their order. */
  waiting() {
    return this.sent.length > this.state.pending.length ? this.sent : this.state.pending;
  }

  addImages(images) {
    return this.#change("images", { ids: images.map(({ id }) => id) });
  }

  async call(name, given, mayMix) {
    this.sent.push(name);
    this.onChange(this.state);
    try {
      await this.#change("calls", { name, arguments: given, may_mix: mayMix });
    } finally {
      this.sent.splice(this.sent.indexOf(name), 1);
      if (!this.signal.aborted) this.onChange(this.state);
    }
  }

  async startOver() {
    if (this.state.id) this.#replace(await remove(`playground/${this.state.id}`));
  }

  async #change(part, body) {
    if (!this.state.id) await (this.beginning ??= this.#begin().finally(() => (this.beginning = null)));
    const { id } = this.state;
    try {
      this.#take(await post(`playground/${id}/${part}`, body));
    } catch (error) {
      if (this.state.id !== id) return; // this page has started over meanwhile
      if (error.status === GONE) this.#replace(await get("playground", { query: { bench: localStorage.playground } }));
      throw error;
    }
  }

  async #begin() {
    this.state = await post("playground");
    localStorage.playground = this.state.id;
  }

  /** Replies may overtake each other, and a playground only grows. */
  #take(state) {
    const size = ({ calls, images }) => calls.length + images.length;
    if (state.id === this.state.id && size(state) >= size(this.state)) this.#replace(state);
  }

  #replace(state) {
    const before = this.state;
    this.state = state;
    if (!this.signal.aborted && JSON.stringify(before) !== JSON.stringify(state)) this.onChange(before);
    this.#follow();
  }

  /** A call that another page sent, or this one before a reload, has no reply to wait for. */
  #follow() {
    clearTimeout(this.timer);
    if (!this.state.pending.length || this.signal.aborted) return;
    this.timer = setTimeout(async () => {
      const { id } = this.state;
      const state = await get("playground", { query: { bench: id }, signal: this.signal }).finally(() => this.#follow());
      if (state.id) this.#take(state);
      else if (this.state.id === id) this.#replace(state);
    }, POLL_MS);
  }
}
