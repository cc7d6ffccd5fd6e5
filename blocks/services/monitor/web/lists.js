// The tables of channels and of signals. Clicking a row tunes the receiver to it.
import {
  getElement,
  formatDuration,
  createElement,
  formatFixed,
  createGauge,
  formatMegahertz,
  formatWithPrefix,
} from "./format.js";

const MAX_LISTED_CHANNELS = 200;

// Rows are reused and handle pointerdown, since their cells may be replaced during a click.
function fillTable(body, items, formatRow, onSelect) {
  while (body.rows.length > items.length) body.deleteRow(-1);
  items.forEach((item, index) => {
    const row = body.rows[index] ?? body.insertRow();
    const { className, cells } = formatRow(item);
    row.className = className;
    row.replaceChildren(...cells.map(cell => createElement("td", "", cell)));
    row.onpointerdown = event => event.button === 0 && onSelect(item);
  });
}

// The row order is frozen while the pointer hovers over the table, so that rows can be clicked.
let listedFrequencies = [];

export function renderChannels(plots, onSelect) {
  const { channels, tuning } = plots;
  const visibleChannels = channels.filter(
    ({ frequency }) => frequency >= plots.minFrequency && frequency <= plots.maxFrequency,
  );
  const body = getElement("channels");
  let listedChannels;
  if (body.matches(":hover")) {
    const channelsByFrequency = new Map(
      visibleChannels.map(channel => [channel.frequency, channel]),
    );
    listedChannels = listedFrequencies
      .map(frequency => channelsByFrequency.get(frequency))
      .filter(Boolean);
  } else {
    // Idle channels have the same sort key, so that noise does not reorder them.
    const { noiseLevel } = plots.band;
    const idleThreshold = plots.normaliseLevel(noiseLevel + 6);
    const getSortKey = channel =>
      plots.normaliseChannelLevel(channel) > idleThreshold ? channel.power : -999;
    if (getElement("order").value === "power")
      visibleChannels.sort((a, b) => getSortKey(b) - getSortKey(a));
    listedChannels = visibleChannels.slice(0, MAX_LISTED_CHANNELS);
  }
  listedFrequencies = listedChannels.map(channel => channel.frequency);
  getElement("channel-list").hidden = channels.length === 0;
  getElement("channel-count").textContent =
    listedChannels.length < channels.length
      ? `${listedChannels.length} of ${channels.length}`
      : channels.length;
  fillTable(
    body,
    listedChannels,
    channel => ({
      className: Math.round(channel.frequency) === tuning?.frequency ? "tuned" : "",
      cells: [
        formatMegahertz(channel.frequency),
        createGauge(plots.normaliseChannelLevel(channel)),
        formatFixed(channel.power, 1),
      ],
    }),
    onSelect,
  );
}

export function renderSignals(band, onSelect) {
  const activeSignals = band.activeSignals.sort((a, b) => a.frequency - b.frequency);
  const snapshotSuffix = band.rows[0]?.snapshot ? ", in snapshots only" : "";
  getElement("signal-count").textContent =
    `${activeSignals.length} active, ${band.signalCount} total${snapshotSuffix}`;
  if (getElement("signals").matches(":hover")) return;
  fillTable(
    getElement("signals"),
    [...activeSignals, ...band.signals.filter(signal => "end" in signal)],
    signal => {
      const duration = signal.end - signal.start;
      return {
        className: "end" in signal ? "" : "active",
        cells: [
          formatMegahertz(signal.frequency, 100),
          formatWithPrefix(signal.bandwidth, "Hz", 2),
          `${formatFixed(signal.snr_db ?? NaN, 0)} dB`,
          formatDuration(signal.start),
          "end" in signal
            ? duration < 60
              ? formatWithPrefix(duration, "s", 2)
              : formatDuration(duration)
            : "active",
        ],
      };
    },
    onSelect,
  );
}
