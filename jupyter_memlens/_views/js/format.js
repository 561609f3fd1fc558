// Numbers and text as the view writes them. Ticks, readouts and table cells are made here, so `bytes` repeats
// _units.py, and a browser test compares them.

// Controls, and the invisible characters that can reorder or hide source text. Emoji and some scripts need the two
// joiners, so those are let through where no ASCII character is beside them.
const UNPRINTABLE =
  // eslint-disable-next-line no-control-regex
  /[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]|(?<!\P{ASCII})[\u200c-\u200d]|[\u200c-\u200d](?!\P{ASCII})/gu;
const HALF_UP = 1 + 1e-12;

/** @param {string} text */
export const printable = (text) =>
  text.replace(UNPRINTABLE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** @param {number} value */
export const count = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 15 });

/** @param {string} text */
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {number} value */
export function bytes(value, signed = false) {
  const sign = value <= -0.5 ? "-" : signed ? "+" : "";
  const units = ["B", "kB", "MB", "GB", "TB"];
  let size = Math.abs(value) * HALF_UP;
  while (size >= 999.5 && units.length > 1) {
    size /= 1000;
    units.shift();
  }
  return `${sign}${size.toFixed(size < 9.95 && units[0] !== "B" ? 1 : 0)} ${units[0]}`;
}

/** The indentation that all these lines share. @param {string[]} lines */
export const sharedIndent = (lines) =>
  lines.reduce((least, line) => (line.trim() ? Math.min(least, line.search(/\S/)) : least), 1000);

/** The whole lines of one side of a fix. @param {string} text */
export const wholeLines = (text) => (text ? text.replace(/\n$/, "").split("\n") : []);
