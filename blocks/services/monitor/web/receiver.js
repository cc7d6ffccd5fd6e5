// The receiver's controls, and playback of the server's audio stream.
import { getElement, clamp, createElement, formatFixed, formatMegahertz } from "./format.js";

const AUDIO_RATE = 48000;
const TARGET_BUFFER_SECONDS = 0.2; // absorbs network jitter
const MAX_BUFFER_SECONDS = 1;
const MIN_LEVEL_DB = -120;
const DEFAULT_BANDWIDTHS = { fm: 12.5e3, wfm: 200e3, am: 10e3, usb: 6e3, lsb: 6e3 };

export class Receiver {
  tuning = null; // { frequency, bandwidth }
  #mode = "fm";
  #isModeSelected = false;
  #abortController = null;
  #context = null;
  #gainNode = null;

  constructor(onChange) {
    this.onChange = onChange;
    for (const mode of Object.keys(DEFAULT_BANDWIDTHS)) {
      const button = createElement("button", "", mode.toUpperCase());
      button.onclick = () => {
        this.#isModeSelected = true;
        this.#setMode(mode);
        this.#restartIfPlaying();
      };
      getElement("modes").append(button);
    }
    this.#setMode("fm");
    getElement("frequency").onchange = () => this.play();
    getElement("bandwidth").onchange = () => {
      this.#isModeSelected = true;
      this.#restartIfPlaying();
    };
    getElement("squelch").onchange = () => this.#restartIfPlaying();
    getElement("squelch").oninput = () => {
      getElement("squelch-value").value = this.#squelch === null ? "off" : `${this.#squelch} dBFS`;
      getElement("meter").lastChild.style.width = this.#formatMeterWidth(
        getElement("squelch").valueAsNumber,
      );
    };
    getElement("volume").oninput = () => {
      if (this.#gainNode) this.#gainNode.gain.value = getElement("volume").valueAsNumber;
    };
    getElement("play").onclick = () => (this.#abortController ? this.stop("") : this.play());
  }

  get #squelch() {
    return getElement("squelch").valueAsNumber > MIN_LEVEL_DB
      ? getElement("squelch").valueAsNumber
      : null;
  }

  #formatMeterWidth(level) {
    return `${100 * clamp(1 - level / MIN_LEVEL_DB, 0, 1)}%`;
  }

  #setMode(mode) {
    this.#mode = mode;
    getElement("bandwidth").value = DEFAULT_BANDWIDTHS[mode] / 1e3;
    for (const button of getElement("modes").children) {
      button.ariaPressed = button.textContent === mode.toUpperCase();
    }
  }

  #restartIfPlaying() {
    if (this.#abortController) this.play();
  }

  #showMessage(text, isError = false) {
    getElement("audio-state").textContent = text;
    getElement("audio-state").classList.toggle("error", isError);
  }

  suggestMode(mode) {
    if (!mode || this.#isModeSelected) return;
    this.#isModeSelected = true;
    this.#setMode(mode);
  }

  showLevel(level) {
    getElement("level").value = `${formatFixed(level, 1)} dBFS`;
    getElement("meter").firstChild.style.width = this.#formatMeterWidth(level);
  }

  // Until the user selects a mode or a bandwidth, both follow from the clicked item's bandwidth.
  tuneTo({ frequency, bandwidth = 0 }) {
    if (!this.#isModeSelected) {
      this.#setMode(bandwidth >= 100e3 ? "wfm" : "fm");
      getElement("bandwidth").value =
        Math.max(DEFAULT_BANDWIDTHS[this.#mode], Math.min(Math.round(bandwidth), 100e3)) / 1e3;
    }
    getElement("frequency").value = formatMegahertz(frequency);
    this.play();
  }

  stop(reason, isError = false) {
    this.#abortController?.abort();
    this.#abortController = null;
    Object.assign(getElement("play"), { textContent: "Play", ariaPressed: false });
    this.#showMessage(reason, isError);
  }

  async play() {
    const frequency = Math.round(1e6 * Number(getElement("frequency").value.trim() || NaN));
    if (!Number.isFinite(frequency)) return this.stop("enter a frequency in MHz", true);
    this.stop("tuning");
    this.tuning = { frequency, bandwidth: Math.round(1e3 * getElement("bandwidth").value) };
    this.onChange();
    const controller = (this.#abortController = new AbortController());
    Object.assign(getElement("play"), { textContent: "Stop", ariaPressed: true });
    const query = new URLSearchParams({
      ...this.tuning,
      mode: this.#mode,
      squelch: this.#squelch ?? "",
    });
    try {
      const response = await fetch(`audio?${query}`, { signal: controller.signal });
      if (!response.ok) throw new Error(await response.text());
      await this.#playStream(response.body.getReader());
      this.stop("the audio stream has ended");
    } catch (error) {
      if (!controller.signal.aborted) this.stop(error.message, true);
    }
  }

  async #playStream(reader) {
    const context = (this.#context ??= new AudioContext({ sampleRate: AUDIO_RATE }));
    context.resume();
    this.#gainNode?.disconnect(); // mutes the queued audio of the previous station
    const gainNode = (this.#gainNode = new GainNode(context, {
      gain: getElement("volume").valueAsNumber,
    }));
    gainNode.connect(context.destination);
    let remainingBytes = [];
    let startPosition = 0; // of the next buffer on the context's clock, in samples
    for (let chunk; !(chunk = await reader.read()).done; ) {
      const bytes = Uint8Array.from([...remainingBytes, ...chunk.value]);
      const samples = new Int16Array(bytes.buffer, 0, bytes.length >> 1);
      remainingBytes = bytes.subarray(samples.byteLength);
      const now = context.currentTime;
      if (startPosition / AUDIO_RATE < now + 0.01)
        startPosition = Math.round((now + TARGET_BUFFER_SECONDS) * AUDIO_RATE);
      if (samples.length === 0 || startPosition / AUDIO_RATE > now + MAX_BUFFER_SECONDS) continue;
      const buffer = context.createBuffer(1, samples.length, AUDIO_RATE);
      buffer.copyToChannel(
        Float32Array.from(samples, sample => sample / 32768),
        0,
      );
      const source = new AudioBufferSourceNode(context, { buffer });
      source.connect(gainNode);
      source.start(startPosition / AUDIO_RATE);
      startPosition += samples.length;
      this.#showMessage(samples.some(Boolean) ? "playing" : "silent");
    }
  }
}
