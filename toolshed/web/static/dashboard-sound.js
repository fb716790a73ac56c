// Each tool has a note of a pentatonic scale, which sounds when a replica takes work. A death is a low buzz.

const SCALE = [0, 2, 4, 7, 9];
const DELAY_S = 1.2; // events come in batches, and this much later they can keep their rhythm
const CLOSEST_S = 0.04;
let audio;

export class Voice {
  on = false;
  #heard = -Infinity;

  constructor(number) {
    this.pitch = 262 * 2 ** (Math.floor((number % 15) / 5) + SCALE[number % 5] / 12);
  }

  /** Call it from a click: browsers allow no sound before one. */
  toggle() {
    this.on = !this.on;
    if (!this.on) return;
    audio ??= new AudioContext();
    audio.resume();
    note(0, this.pitch, "sine", 0.25);
  }

  /** `spans` may repeat earlier ones. `now` is on their clock. */
  hear(spans, now) {
    const fresh = spans.filter((span) => span.start > this.#heard).sort((one, other) => one.start - other.start);
    let last = -Infinity;
    for (const span of fresh) {
      this.#heard = span.start;
      const wait = span.start - now + DELAY_S;
      if (!this.on || wait < -DELAY_S) continue;
      if (span.state === "dead") note(wait, this.pitch / 4, "sawtooth", 0.7);
      else if (span.state === "running" && span.start - last > CLOSEST_S) {
        note(wait, this.pitch, "sine", 0.25);
        last = span.start;
      }
    }
  }
}

function note(wait, frequency, type, length) {
  const at = audio.currentTime + Math.max(0, wait);
  const tone = new OscillatorNode(audio, { frequency, type });
  const level = new GainNode(audio, { gain: 0 });
  level.gain.setValueAtTime(0, at).linearRampToValueAtTime(0.08, at + 0.008).exponentialRampToValueAtTime(0.0005, at + length);
  tone.connect(level).connect(audio.destination);
  tone.start(at);
  tone.stop(at + length);
}
