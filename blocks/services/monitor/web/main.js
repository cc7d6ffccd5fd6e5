// Connects the server's responses to the band model, the views and the controls.
import { Band, readMessages } from "./spectrum.js";
import { renderFlowgraph } from "./flowgraph.js";
import { renderChannels, renderSignals } from "./lists.js";
import { Plots } from "./plots.js";
import { Receiver } from "./receiver.js";
import {
  getElement,
  formatDuration,
  formatFixed,
  formatMegahertz,
  formatWithPrefix,
} from "./format.js";

const FFT_SIZES = [256, 512, 1024, 2048, 4096, 8192, 16384, 32768];
const AUTO_FIT_COUNTS = [1, 10, 40]; // spectrum counts at which the level range is fitted
const LIST_INTERVAL_MS = 300;
const STATUS_INTERVAL_MS = 1000;

const band = new Band();
const plots = new Plots(band, tuneToNearest, requestRedraw);
const receiver = new Receiver(requestRedraw);
let connection = null;
let status = null;
let isFrozen = false;
let hasManualLevels = false;
let isDrawPending = false;

const sleep = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds));
const tuneTo = item => receiver.tuneTo(item);

// Tunes to the channel that contains `frequency`, or else to a nearby signal.
function tuneToNearest(frequency, hzPerPixel) {
  const getDistance = item => Math.abs(item.frequency - frequency);
  const findNearest = (items, tolerance) =>
    items
      .filter(item => getDistance(item) <= item.bandwidth / 2 + tolerance)
      .sort((a, b) => getDistance(a) - getDistance(b))[0];
  tuneTo(
    findNearest(plots.channels, 0) ??
      findNearest(band.activeSignals, 4 * hzPerPixel) ?? { frequency },
  );
}

// Rendering ---------------------------------------------------------------------------------------

function requestRedraw() {
  if (isDrawPending || !band.spectrumCount) return;
  isDrawPending = true;
  requestAnimationFrame(() => {
    isDrawPending = false;
    plots.tuning = receiver.tuning;
    getElement("reset-zoom").disabled = !plots.zoom;
    if (band.spectrumCount) plots.draw();
  });
}

function showState(text, className = "") {
  if (getElement("state").textContent !== text)
    Object.assign(getElement("state"), { textContent: text, className });
}

function renderLists() {
  if (!band.spectrumCount) return;
  plots.channels = band.channels;
  for (const channel of plots.channels) channel.power = band.measurePower(channel);
  renderChannels(plots, tuneTo);
  renderSignals(band, tuneTo);
  if (receiver.tuning) receiver.showLevel(band.measurePower(receiver.tuning));
  const { frequency, level } = band.findPeak(plots.minFrequency, plots.maxFrequency);
  const { time, seconds } = band.rows[0];
  getElement("peak").textContent =
    `${formatMegahertz(frequency, band.binHz / 10)} MHz  ${formatFixed(level, 1)} dBFS`;
  getElement("stream-time").textContent = time
    ? `${time.slice(0, 10)} ${time.slice(11, 19)} UTC`
    : formatDuration(seconds);
}

function renderStatus(previousStatus) {
  const { centre, has_frequency, rate, format } = status.band;
  const elapsedSeconds = status.seconds - (previousStatus?.seconds ?? 0);
  const throughput =
    elapsedSeconds > 0
      ? (status.samples_in - (previousStatus?.samples_in ?? 0)) / elapsedSeconds
      : 0;
  document.title = has_frequency ? `${formatWithPrefix(centre, "Hz", 9)} · bandsaw` : "bandsaw";
  getElement("centre-title").textContent = has_frequency ? "Centre" : "Offset; centre unknown";
  getElement("centre").textContent = `${formatMegahertz(centre)} MHz`;
  getElement("rate").textContent = `${formatWithPrefix(rate, "S/s", 7)} ${format}`;
  getElement("throughput").textContent = `${formatWithPrefix(throughput, "S/s")} ${status.device}`;
  getElement("throughput").title = status.device_name;
  const gaps = `${status.gaps} gap${status.gaps === 1 ? "" : "s"}`;
  getElement("lost").textContent = status.gaps
    ? `${formatWithPrefix(status.samples_lost, "S")} in ${gaps}`
    : "none";
  getElement("lost").classList.toggle("error", status.gaps > 0);
  renderFlowgraph(status, previousStatus);
}

function fitLevels() {
  if (!band.spectrumCount) return;
  plots.fitLevels();
  getElement("floor").value = plots.floor;
  getElement("range").value = plots.range;
  requestRedraw();
}

// Requests ----------------------------------------------------------------------------------------

async function fetchOrThrow(path, signal) {
  const response = await fetch(path, { signal });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

async function updateStatus() {
  const newStatus = await (await fetchOrThrow("status")).json();
  const previousStatus =
    status?.seconds < newStatus.seconds && status.blocks.length === newStatus.blocks.length
      ? status
      : null;
  status = newStatus;
  renderStatus(previousStatus);
  receiver.suggestMode(status.band.mode);
}

async function updateChannels() {
  band.untunedChannels = await (await fetchOrThrow("channels")).json();
}

// Aims for bins of about 600 Hz, and at least four bins per channel.
function chooseFftSize() {
  const { rate } = status.band;
  const minBandwidth = band.untunedChannels.reduce(
    (min, channel) => Math.min(min, channel[1]),
    rate,
  );
  const minSize = Math.max(Math.min(Math.max(rate / 600, 1024), 8192), (4 * rate) / minBandwidth);
  return FFT_SIZES.find(size => size >= minSize) ?? FFT_SIZES.at(-1);
}

const messageHandlers = {
  band(message) {
    const shift = message.centre - band.centre;
    const zoom = plots.zoom;
    band.reset(message);
    if (zoom) plots.setView(zoom[0] + shift, zoom[1] - zoom[0]);
    getElement("resolution").textContent = `${formatWithPrefix(band.binHz, "Hz")} bins`;
  },
  spectrum(message) {
    showState(...(message.snapshot ? ["snapshots", "snapshots"] : ["live", "live"]));
    if (isFrozen) return;
    band.addRow(message);
    if (!hasManualLevels && AUTO_FIT_COUNTS.includes(band.spectrumCount)) fitLevels();
    requestRedraw();
  },
  signal: message => band.addSignal(message),
  waiting: () => showState("waiting for samples"),
  end: () => showState("ended"),
};

// Reconnects after the end too, so that the page shows the next run on this port.
async function streamSpectra() {
  for (;;) {
    connection = new AbortController();
    try {
      await Promise.all([updateStatus(), updateChannels()]);
      getElement("fft-size").value ||= chooseFftSize();
      const response = await fetchOrThrow(
        `band?size=${getElement("fft-size").value}`,
        connection.signal,
      );
      for await (const message of readMessages(response.body))
        messageHandlers[message.type](message);
    } catch (error) {
      if (connection.signal.aborted) continue;
      if (!(error instanceof TypeError)) showState(error.message, "error");
      else if (getElement("state").textContent !== "ended") showState("not connected", "error");
    }
    connection = null;
    band.endSignals();
    await sleep(STATUS_INTERVAL_MS);
  }
}

async function pollStatus() {
  for (let iteration = 0; ; iteration++) {
    await sleep(STATUS_INTERVAL_MS);
    if (!connection) continue;
    const shouldUpdateChannels =
      iteration % Math.ceil((band.untunedChannels.length + 1) / 2000) === 0;
    // streamSpectra() reports a lost connection.
    await Promise.allSettled([updateStatus(), shouldUpdateChannels && updateChannels()]);
  }
}

// Controls ----------------------------------------------------------------------------------------

function bindControl(id, type, handler) {
  getElement(id).addEventListener(type, event => {
    handler(event.target);
    requestRedraw();
  });
}

getElement("fft-size").append(...FFT_SIZES.map(size => new Option(size)));
getElement("fft-size").value = "";
bindControl("fft-size", "change", () => connection?.abort());
bindControl("peak-hold", "change", checkbox => {
  plots.showsPeakHold = checkbox.checked;
  band.peakHold?.set(band.trace);
});
for (const name of ["floor", "range"]) {
  bindControl(name, "input", slider => {
    plots[name] = slider.valueAsNumber;
    hasManualLevels = true;
  });
}
bindControl("fit", "click", fitLevels);
bindControl("freeze", "click", button => {
  button.ariaPressed = isFrozen = !isFrozen;
});
bindControl("reset-zoom", "click", () => {
  plots.zoom = null;
});

setInterval(renderLists, LIST_INTERVAL_MS);
pollStatus();
streamSpectra();
