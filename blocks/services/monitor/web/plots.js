// The spectrum and the waterfall, with a common frequency range and level range.
import { getElement, clamp, formatDuration, formatFixed, formatMegahertz } from "./format.js";

const LEFT_MARGIN = 46; // in CSS pixels, for the axis labels
const LABEL_X = LEFT_MARGIN - 6;
const TOP_MARGIN = 18;
const AXIS_HEIGHT = 20;
const CHANNEL_STRIP_HEIGHT = 10;
const FONT = '11px ui-monospace, "DejaVu Sans Mono", monospace';
const MIN_VISIBLE_BINS = 24;

const getColour = name => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const [DIM_COLOUR, TEXT_COLOUR, TRACE_COLOUR] = ["dim", "text", "trace"].map(getColour);
const [ACCENT_COLOUR, ACTIVE_COLOUR] = ["accent", "active"].map(getColour);

// 256 RGBA values, from the lowest level to the highest.
const PALETTE = (() => {
  const context = new OffscreenCanvas(256, 1).getContext("2d");
  const gradient = context.createLinearGradient(0, 0, 256, 0);
  const stops = "#03050c #0b1c48 #1250a8 #17a2c9 #5fdc8c #f5e23d #ff8a1e #f5333f #fff".split(" ");
  stops.forEach((stop, index) => gradient.addColorStop(index / (stops.length - 1), stop));
  context.fillStyle = gradient;
  context.fillRect(0, 0, 256, 1);
  return new Uint32Array(context.getImageData(0, 0, 256, 1).data.buffer);
})();

// Multiples of 1, 2 or 5 times a power of ten, at least `minStep` apart.
function computeTicks(min, max, minStep) {
  const unit = 10 ** Math.floor(Math.log10(minStep));
  const step = [1, 2, 5, 10].find(factor => factor * unit >= minStep) * unit;
  const first = Math.ceil(min / step);
  const length = Math.floor(max / step) - first + 1;
  return { step, values: Array.from({ length }, (_, index) => (first + index) * step) };
}

// Returns a cleared context whose unit is the CSS pixel.
function prepareContext(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const [deviceWidth, deviceHeight] = [width, height].map(length =>
    Math.round(length * devicePixelRatio),
  );
  if (canvas.width !== deviceWidth || canvas.height !== deviceHeight)
    [canvas.width, canvas.height] = [deviceWidth, deviceHeight];
  const context = canvas.getContext("2d");
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  context.font = FONT;
  context.textBaseline = "middle";
  return context;
}

function fillRectangle(context, style, ...rectangle) {
  context.fillStyle = style;
  context.fillRect(...rectangle);
}

function drawText(context, style, align, ...textAndPosition) {
  Object.assign(context, { fillStyle: style, textAlign: align });
  context.fillText(...textAndPosition);
}

export class Plots {
  floor = -100;
  range = 80;
  showsPeakHold = true;
  tuning = null; // { frequency, bandwidth }
  channels = []; // { frequency, bandwidth, power }
  zoom = null; // [minFrequency, maxFrequency]
  #pointer = null;
  #lastDrawn = { view: "", rowCount: 0 };

  // `onSelect` receives the clicked frequency and the Hz per pixel.
  constructor(band, onSelect, onChange) {
    this.band = band;
    const overlay = getElement("overlay");
    let drag = null;
    const addListener = (type, handler) =>
      overlay.addEventListener(
        type,
        event => {
          if (band.binCount) handler(event);
          onChange();
        },
        { passive: false },
      );
    addListener("pointerdown", event => {
      drag = { x: event.offsetX, minFrequency: this.minFrequency, hasMoved: false };
      overlay.setPointerCapture(event.pointerId);
    });
    addListener("pointermove", event => {
      this.#pointer = { x: event.offsetX, y: event.offsetY };
      if (drag && (drag.hasMoved ||= Math.abs(event.offsetX - drag.x) > 4)) {
        this.setView(drag.minFrequency - (event.offsetX - drag.x) * this.hzPerPixel, this.span);
      }
    });
    addListener("pointerup", event => {
      if (drag && !drag.hasMoved && event.button === 0 && event.offsetX >= LEFT_MARGIN) {
        onSelect(this.xToFrequency(event.offsetX), this.hzPerPixel);
      }
      drag = null;
    });
    addListener("pointerleave", () => {
      this.#pointer = null;
    });
    addListener("wheel", event => {
      event.preventDefault();
      const zoomFactor = 1.3 ** clamp(event.deltaY / 100, -1, 1);
      const span = Math.max(this.span * zoomFactor, MIN_VISIBLE_BINS * band.binHz);
      const pivot = this.xToFrequency(event.offsetX);
      this.setView(pivot - ((pivot - this.minFrequency) * span) / this.span, span);
    });
    new ResizeObserver(onChange).observe(overlay);
  }

  get minFrequency() {
    return this.zoom?.[0] ?? this.band.minFrequency;
  }
  get maxFrequency() {
    return this.zoom?.[1] ?? this.band.maxFrequency;
  }
  get span() {
    return this.maxFrequency - this.minFrequency;
  }
  get hzPerPixel() {
    return this.span / this.width;
  }
  xToFrequency(x) {
    return this.minFrequency + (x - LEFT_MARGIN) * this.hzPerPixel;
  }
  frequencyToX(frequency) {
    return LEFT_MARGIN + (frequency - this.minFrequency) / this.hzPerPixel;
  }
  normaliseLevel(level) {
    return clamp((level - this.floor) / this.range, 0, 1);
  }

  // Uses the level per bin, so that noise has the same colour in wide and narrow channels.
  normaliseChannelLevel({ power, bandwidth }) {
    const { binHz, noiseBins } = this.band;
    return this.normaliseLevel(power - 10 * Math.log10(bandwidth / binHz / noiseBins));
  }

  setView(minFrequency, span) {
    const start = clamp(minFrequency, this.band.minFrequency, this.band.maxFrequency - span);
    this.zoom =
      span < this.band.maxFrequency - this.band.minFrequency ? [start, start + span] : null;
  }

  fitLevels() {
    const maxLevel = this.band.peakHold.reduce((a, b) => Math.max(a, b));
    this.floor = clamp(Math.round(Math.max(this.band.noiseLevel, maxLevel - 120) - 10), -170, -20);
    this.range = clamp(Math.round(maxLevel + 10 - this.floor), 50, 160);
  }

  draw() {
    this.width = Math.max(getElement("overlay").clientWidth - LEFT_MARGIN, 1);
    this.#drawSpectrum();
    this.#drawWaterfall();
    this.#drawOverlay();
  }

  // Returns the maximum of each pixel's bins, so that narrow signals stay visible.
  #reduceToPixels(values, { minFrequency, binHz }) {
    const pixels = new Float32Array(this.width).fill(-Infinity);
    const [first, step] = [(this.minFrequency - minFrequency) / binHz, this.hzPerPixel / binHz];
    for (let x = 0; x < pixels.length; x++) {
      const startBin = Math.floor(first + x * step);
      const endBin = Math.max(Math.floor(first + (x + 1) * step), startBin + 1);
      for (let bin = Math.max(startBin, 0); bin < Math.min(endBin, values.length); bin++)
        pixels[x] = Math.max(pixels[x], values[bin]);
    }
    return pixels;
  }

  #buildTracePath(values, levelToY) {
    const { band } = this;
    const path = new Path2D();
    if (band.binHz < this.hzPerPixel) {
      this.#reduceToPixels(values, band).forEach((level, x) =>
        path.lineTo(LEFT_MARGIN + x + 0.5, levelToY(level)),
      );
      return path;
    }
    const lastBin = band.frequencyToBin(this.maxFrequency) + 1;
    for (let bin = Math.floor(band.frequencyToBin(this.minFrequency)) - 1; bin <= lastBin; bin++) {
      path.lineTo(
        this.frequencyToX(band.firstBinFrequency + bin * band.binHz),
        levelToY(values[clamp(bin, 0, band.binCount - 1)]),
      );
    }
    return path;
  }

  #drawAxes(context, levelToY, bottom, height) {
    const dbPerPixel = this.range / Math.max(bottom - TOP_MARGIN, 1);
    const levels = computeTicks(this.floor, this.floor + this.range, 20 * dbPerPixel);
    const labelY = height - AXIS_HEIGHT / 2 - 1;
    for (const level of levels.values) {
      fillRectangle(context, "#ffffff12", LEFT_MARGIN, Math.round(levelToY(level)), this.width, 1);
      drawText(context, DIM_COLOUR, "right", formatFixed(level, 0), LABEL_X, levelToY(level));
    }
    const { step, values } = computeTicks(
      this.minFrequency,
      this.maxFrequency,
      72 * this.hzPerPixel,
    );
    for (const frequency of values) {
      const x = Math.round(this.frequencyToX(frequency));
      fillRectangle(context, "#ffffff12", x, TOP_MARGIN, 1, bottom - TOP_MARGIN);
      fillRectangle(context, DIM_COLOUR, x, height - 4, 1, 4);
      if (x > LEFT_MARGIN + 26 && x < LEFT_MARGIN + this.width - 26) {
        drawText(context, TEXT_COLOUR, "center", formatMegahertz(frequency, step), x, labelY);
      }
    }
    drawText(context, DIM_COLOUR, "right", "dBFS", LABEL_X, 8);
    drawText(context, DIM_COLOUR, "right", "MHz", LABEL_X, labelY);
  }

  #getPixelSpan({ frequency, bandwidth }, minWidth) {
    const width = Math.max(bandwidth / this.hzPerPixel, minWidth);
    return [this.frequencyToX(frequency) - width / 2, width];
  }

  // If several channels cover a pixel, the strongest sets its colour.
  #drawChannels(context, y) {
    const fractions = new Float32Array(this.width).fill(-1);
    for (const channel of this.channels) {
      const [x, width] = this.#getPixelSpan(channel, 1);
      const end = Math.min(Math.round(x + width - LEFT_MARGIN) - (width > 4), this.width);
      for (let pixel = Math.max(Math.round(x - LEFT_MARGIN), 0); pixel < end; pixel++) {
        fractions[pixel] = Math.max(fractions[pixel], 0.12, this.normaliseChannelLevel(channel));
      }
    }
    fractions.forEach((fraction, x) => {
      const pixel = PALETTE[Math.round(255 * fraction)];
      if (fraction < 0) return;
      const colour = `rgb(${pixel & 255} ${(pixel >> 8) & 255} ${(pixel >> 16) & 255})`;
      fillRectangle(context, colour, LEFT_MARGIN + x, y, 1, CHANNEL_STRIP_HEIGHT - 2);
    });
  }

  #drawSpectrum() {
    const { band } = this;
    const context = prepareContext(getElement("spectrum"));
    const height = context.canvas.clientHeight;
    const bottom = height - AXIS_HEIGHT - (this.channels.length ? CHANNEL_STRIP_HEIGHT : 0);
    const levelToY = level => bottom - this.normaliseLevel(level) * (bottom - TOP_MARGIN);
    this.#drawAxes(context, levelToY, bottom, height);

    context.save();
    context.beginPath();
    context.rect(LEFT_MARGIN, 0, this.width, height);
    context.clip();
    if (this.tuning) {
      const [x, width] = this.#getPixelSpan(this.tuning, 3);
      fillRectangle(context, "#ffb22430", x, TOP_MARGIN, width, bottom - TOP_MARGIN);
      fillRectangle(context, ACCENT_COLOUR, x, TOP_MARGIN - 3, width, 3);
      fillRectangle(context, ACCENT_COLOUR, x, height - 3, width, 3);
    }
    if (this.showsPeakHold) {
      context.strokeStyle = "#dbe4f040";
      context.stroke(this.#buildTracePath(band.peakHold, levelToY));
    }
    const trace = this.#buildTracePath(band.trace, levelToY);
    context.strokeStyle = TRACE_COLOUR;
    context.stroke(trace);
    trace.lineTo(LEFT_MARGIN + this.width, bottom);
    trace.lineTo(LEFT_MARGIN, bottom);
    context.fillStyle = context.createLinearGradient(0, TOP_MARGIN, 0, bottom);
    context.fillStyle.addColorStop(0, "#4cc9f090");
    context.fillStyle.addColorStop(1, "#1250a840");
    context.fill(trace);
    for (const signal of band.activeSignals) {
      const [x, width] = this.#getPixelSpan(signal, 4);
      fillRectangle(context, ACTIVE_COLOUR, x, 7, width, 4);
    }
    this.#drawChannels(context, bottom + 2);
    context.restore();
  }

  // Draws only the new rows, unless the view has changed.
  #drawWaterfall() {
    const canvas = getElement("waterfall");
    const { rows, rowCount } = this.band;
    const { minFrequency, maxFrequency, floor, range, width } = this;
    const view = [minFrequency, maxFrequency, floor, range, width, canvas.clientHeight].join();
    const hasViewChanged = view !== this.#lastDrawn.view;
    if (hasViewChanged) [canvas.width, canvas.height] = [LEFT_MARGIN + width, canvas.clientHeight];
    const newRowCount = Math.min(
      hasViewChanged ? Infinity : rowCount - this.#lastDrawn.rowCount,
      rows.length,
      canvas.height,
    );
    this.#lastDrawn = { view, rowCount };
    if (newRowCount === 0) return;
    const image = new ImageData(this.width, newRowCount);
    const pixels = new Uint32Array(image.data.buffer);
    for (let y = 0; y < newRowCount; y++) {
      this.#reduceToPixels(rows[y].levels, rows[y]).forEach((level, x) => {
        pixels[y * this.width + x] = PALETTE[Math.round(255 * this.normaliseLevel(level / 100))];
      });
    }
    const context = canvas.getContext("2d");
    context.drawImage(canvas, 0, newRowCount);
    context.putImageData(image, LEFT_MARGIN, 0);
  }

  #drawOverlay() {
    const { rows, rowCount } = this.band;
    const context = prepareContext(getElement("overlay"));
    const height = context.canvas.clientHeight;
    const top = getElement("spectrum").clientHeight;
    for (let y = rowCount % 75; y < Math.min(rows.length, height - top); y += 75) {
      const label = formatDuration(rows[y].seconds);
      if (y > 6) drawText(context, DIM_COLOUR, "right", label, LABEL_X, top + y, LEFT_MARGIN - 8);
    }
    if (!this.#pointer || this.#pointer.x < LEFT_MARGIN) return;
    const { x, y } = this.#pointer;
    const row = rows[Math.floor(y - top)];
    const pixel = Math.floor(x - LEFT_MARGIN);
    const level = row
      ? this.#reduceToPixels(row.levels, row)[pixel] / 100
      : this.#reduceToPixels(this.band.trace, this.band)[pixel];
    const text = [
      `${formatMegahertz(this.xToFrequency(x), this.hzPerPixel)} MHz`,
      Number.isFinite(level) && `${formatFixed(level, 1)} dBFS`,
      row && formatDuration(row.seconds),
    ]
      .filter(Boolean)
      .join("  ");
    const width = context.measureText(text).width + 12;
    const left = x + 10 + width > LEFT_MARGIN + this.width ? x - 10 - width : x + 10;
    fillRectangle(context, "#ffffff60", Math.floor(x), 0, 1, height);
    fillRectangle(context, "#10161fe8", left, Math.max(y - 26, 0), width, 20);
    drawText(context, TEXT_COLOUR, "left", text, left + 6, Math.max(y - 26, 0) + 10);
  }
}
