// The words that the view puts around a report's own. They match _units.py and wording.py.

/** @import { Finding, Run } from "./report.js" */

// Controls, and the invisible characters that can reorder or hide source text.
// eslint-disable-next-line no-control-regex
const UNPRINTABLE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff]/g;
const ENDINGS = new Map([
  ["error", "ended in an error"],
  ["interrupted", "interrupted"],
  ["limit", "stopped at the limit"],
  ["out-of-memory", "ran out of memory"],
  ["killed", "the process was killed"],
]);

/** @param {string} text */
export const printable = (text) =>
  text.replace(UNPRINTABLE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** @param {number} value */
export const count = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 15 });

/** @param {number} value @param {string} noun */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
export function bytes(value, signed = false) {
  const sign = value <= -0.5 ? "-" : signed ? "+" : "";
  const units = ["B", "kB", "MB", "GB", "TB"];
  let size = Math.abs(value);
  while (size >= 999.5 && units.length > 1) {
    size /= 1000;
    units.shift();
  }
  return `${sign}${size.toFixed(size < 9.95 && units[0] !== "B" ? 1 : 0)} ${units[0]}`;
}

/** @param {number} value @param {boolean} exact */
export const atLeast = (value, exact) => `${exact ? "" : "≥ "}${bytes(value)}`;

/** @param {number} seconds */
export function duration(seconds) {
  for (const [unit, length] of Object.entries({ days: 86400, hours: 3600, minutes: 60 })) {
    if (seconds >= 2 * length) return `${count(Math.round(seconds / length))} ${unit}`;
  }
  return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
}

/** @param {Run} run */
export function label({ kind, status, leak }) {
  if (kind === "comparison") return "COMPARISON";
  if (status === "running") return leak === null ? "WATCHING" : leak ? "LEAK SO FAR" : "NO LEAK SO FAR";
  if (leak === null) return kind === "scan" ? "SCAN" : "NOT ENOUGH EVIDENCE";
  return leak ? "LEAK" : "NOT A LEAK";
}

/** @param {{ kind?: string, leak: boolean | null }} subject */
export function tone({ kind, leak }) {
  if (kind === "comparison") return "info";
  return leak === null ? "unknown" : leak ? "leak" : "fine";
}

/** @param {Run} run */
export const ending = (run) => [ENDINGS.get(run.status), run.ending].filter(Boolean).join(": ");

/** @param {Run} run @param {number} index */
export const runName = (run, index) => run.title || `run ${index + 1}`;

/** @param {Finding} finding */
export function placeLabel({ cause, leak }) {
  if (["graph", "objects", "bounded"].includes(cause)) return "Stored at";
  return cause === "input-size" ? "Peak at" : leak ? "Kept at" : "Seen at";
}

/** @param {{ file: string, line: number }} place @param {Run} run */
export const placeName = ({ file, line }, run) =>
  file === run.title && file.startsWith("In[") ? `cell line ${line}` : `${file}:${line}`;

/** What a finding's holder holds. @param {Finding} finding @param {Run} run */
export function held(finding, run) {
  const group = finding.cause === "graph" && run.tensors.find(({ holder }) => holder === finding.holder);
  if (!group) return finding.kept_bytes ? `${finding.exact ? "" : "about "}${bytes(finding.kept_bytes)}` : "";
  const pinned = atLeast(group.pinned_bytes, group.exact);
  return `${plural(group.count, "tensor")}, ${bytes(group.own_bytes)} of data pinning ${pinned}`;
}

/** The evidence, less what already stands beside the holder. @param {Finding} finding @param {Run} run */
export function reasons(finding, run) {
  const said = finding.holder && held(finding, run);
  return finding.evidence.filter((text) => text.replace(/\.$/, "") !== said);
}

/** The forecast, unless all it could say is that there is room, as the figures do. @param {Run} run */
export function outlook({ forecast }) {
  if (!forecast) return "";
  const roomy = forecast.headroom_bytes > forecast.limit_bytes / 5;
  return roomy && forecast.seconds_left === null && forecast.iterations_left === null ? "" : forecast.summary;
}

/** The indentation that all these lines share. @param {string[]} lines */
export const sharedIndent = (lines) =>
  lines.reduce((least, line) => (line.trim() ? Math.min(least, line.search(/\S/)) : least), 1000);

/** The whole lines of one side of a fix. @param {string} text */
export const wholeLines = (text) => (text ? text.replace(/\n$/, "").split("\n") : []);
