// Number formatting and DOM helpers. Strings become text nodes and are never parsed as HTML.

export const getElement = id => document.getElementById(id);
export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

export function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

export function createGauge(fraction) {
  const element = createElement("div", "gauge");
  element.style.setProperty("--fraction", `${100 * clamp(fraction, 0, 1)}%`);
  return element;
}

// Unlike toFixed, it never returns -0.
export const formatFixed = (value, decimals) =>
  (Number(value.toFixed(decimals)) + 0).toFixed(decimals);

// Uses enough decimals to distinguish steps of `resolution` Hz.
export function formatMegahertz(hertz, resolution = 1) {
  return formatFixed(hertz / 1e6, clamp(Math.ceil(6 - Math.log10(resolution) - 1e-9), 0, 6));
}

// Rounds to `digits` significant digits and adds an SI prefix.
export function formatWithPrefix(value, unit, digits = 3) {
  const rounded = Number(value.toPrecision(digits));
  const prefixExponent = clamp(
    Math.floor(Math.log10(Math.abs(rounded) || 1) / 3),
    unit === "s" ? -2 : 0,
    4,
  );
  const prefix = ["µ", "m", "", "k", "M", "G", "T"][prefixExponent + 2];
  return `${Number((rounded / 1000 ** prefixExponent).toPrecision(digits))} ${prefix}${unit}`;
}

export function formatDuration(seconds) {
  const formatField = value => String(Math.floor(value) % 60).padStart(2, "0");
  const hours = seconds >= 3600 ? `${Math.floor(seconds / 3600)}:` : "";
  return `${hours}${formatField(seconds / 60)}:${formatField(seconds)}`;
}
