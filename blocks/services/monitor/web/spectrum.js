// The model of the band: its spectra, channels and signals, built from the server's messages.
import { clamp } from "./format.js";

const MAX_ROWS = 1200;
const MAX_SIGNALS = 200;
const SMOOTHING = 0.3; // the weight of a new spectrum in the trace
const HOLD_DECAY_DB = 0.06; // per spectrum
const NEWLINE = 10;

const toDecibels = power => 10 * Math.log10(power);

// Each message is a line of JSON, followed by `bytes` bytes of 16-bit levels.
export async function* readMessages(body) {
  const reader = body.getReader();
  let pending = new Uint8Array(0);
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const concatenated = new Uint8Array(pending.length + chunk.value.length);
    concatenated.set(pending);
    concatenated.set(chunk.value, pending.length);
    pending = concatenated;
    for (let end; (end = pending.indexOf(NEWLINE) + 1); ) {
      const message = JSON.parse(new TextDecoder().decode(pending.subarray(0, end)));
      const messageEnd = end + (message.bytes ?? 0);
      if (messageEnd > pending.length) break;
      message.levels = new Int16Array(pending.slice(end, messageEnd).buffer);
      pending = pending.subarray(messageEnd);
      yield message;
    }
  }
}

export class Band {
  rows = []; // newest first, with levels in hundredths of a dB
  rowCount = 0;
  signals = []; // newest first
  signalCount = 0;
  untunedChannels = []; // [frequency, bandwidth], before any retune
  #activeSignalsById = new Map();

  // Called on connection, after a retune, and after a change of the FFT size.
  reset({ centre, retuned, first, bins, bin_hz, noise_bins }) {
    this.endSignals();
    Object.assign(this, {
      centre,
      frequencyOffset: retuned,
      firstBinFrequency: first,
      binCount: bins,
      binHz: bin_hz,
      noiseBins: noise_bins,
    });
    this.minFrequency = first - bin_hz / 2;
    this.maxFrequency = this.minFrequency + bins * bin_hz;
    this.powers = new Float32Array(bins);
    this.trace = new Float32Array(bins);
    this.peakHold = new Float32Array(bins).fill(-Infinity);
    this.spectrumCount = 0; // since this reset
  }

  addRow(row) {
    const weight = Math.max(SMOOTHING, 1 / ++this.spectrumCount);
    row.levels.forEach((level, bin) => {
      this.powers[bin] += weight * (Math.exp((level * Math.LN10) / 1000) - this.powers[bin]);
      this.trace[bin] = toDecibels(this.powers[bin]);
      this.peakHold[bin] = Math.max(this.peakHold[bin] - HOLD_DECAY_DB, level / 100);
    });
    this.rows.unshift({ ...row, minFrequency: this.minFrequency, binHz: this.binHz });
    this.rows.length = Math.min(this.rows.length, MAX_ROWS);
    this.rowCount++;
  }

  // Each signal is reported twice: at its start and at its end.
  addSignal(message) {
    if ("end" in message) {
      Object.assign(this.#activeSignalsById.get(message.id) ?? {}, message);
      this.#activeSignalsById.delete(message.id);
      return;
    }
    this.#activeSignalsById.set(message.id, message);
    this.signals.unshift(message);
    this.signalCount++;
    this.signals = this.signals.filter(
      (signal, index) => index < MAX_SIGNALS || !("end" in signal),
    );
  }

  endSignals() {
    for (const signal of this.#activeSignalsById.values())
      signal.end = this.rows[0]?.seconds ?? signal.start;
    this.#activeSignalsById.clear();
  }

  get activeSignals() {
    return [...this.#activeSignalsById.values()];
  }

  get channels() {
    return this.untunedChannels
      .map(([frequency, bandwidth]) => ({ frequency: frequency + this.frequencyOffset, bandwidth }))
      .filter(({ frequency }) => frequency >= this.minFrequency && frequency <= this.maxFrequency);
  }

  // Returns a fractional index: bin k covers the range from k to k + 1.
  frequencyToBin(frequency) {
    return clamp((frequency - this.minFrequency) / this.binHz, 0, this.binCount);
  }

  measurePower({ frequency, bandwidth }) {
    const startBin = this.frequencyToBin(frequency - bandwidth / 2);
    const endBin = this.frequencyToBin(frequency + bandwidth / 2);
    let sum = 0;
    for (let bin = Math.floor(startBin); bin < endBin; bin++) {
      sum += this.powers[bin] * (Math.min(endBin, bin + 1) - Math.max(startBin, bin));
    }
    return Math.max(toDecibels(sum / this.noiseBins), -200);
  }

  // Returns the strongest peak in a range, interpolated between bins as a tone in a Hann window.
  findPeak(minFrequency, maxFrequency) {
    let peakBin = Math.min(Math.floor(this.frequencyToBin(minFrequency)), this.binCount - 1);
    for (let bin = peakBin; bin < this.frequencyToBin(maxFrequency); bin++) {
      if (this.powers[bin] > this.powers[peakBin]) peakBin = bin;
    }
    const [left, middle, right] = [-1, 0, 1].map(step =>
      Math.sqrt(this.powers[peakBin + step] ?? 0),
    );
    const offset = clamp((2 * (right - left)) / (left + 2 * middle + right), -0.5, 0.5) || 1e-9;
    const gain = Math.sin(Math.PI * offset) / (Math.PI * offset) / (1 - offset ** 2);
    return {
      frequency: this.firstBinFrequency + (peakBin + offset) * this.binHz,
      level: this.trace[peakBin] - 2 * toDecibels(gain),
    };
  }

  get noiseLevel() {
    return this.trace.slice().sort()[this.binCount >> 2];
  }
}
