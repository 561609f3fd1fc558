// The JSON form of _views/sections.py.

import { flag, list, maybe, number, shape, text } from "./readers.js";

/** @import { Reader } from "./readers.js" */

const DEEPEST_PART = 12;

const place = { file: text, line: number };
const fix = shape({ ...place, old: text, new: text, afterwards: text, condition: text, is_unique: flag });
const span = shape({
  text,
  style: text,
  size: number,
  indent: number,
  tone: text,
  link: maybe(shape({ ...place, source: text })),
});
export const fact = shape({ label: text, rows: list(list(span)), kind: text, fix: maybe(fix), is_detail: flag });
export const verdict = shape({
  label: text,
  tone: text,
  summary: text,
  outlook: text,
  ending: text,
  figures: list(list(text)),
});
const table = shape({
  name: text,
  columns: list(shape({ name: text, is_number: flag, needs: text })),
  rows: list(shape({ cells: list(span), facts: list(fact) })),
});
const listedLine = shape({ number: span, source: text, kept: span, peak: span, mark: text, has_run: flag });
/** @param {number} depth @returns {Reader<import("./breakdown.js").Segment>} */
const segment = (depth) => (value) => {
  const parts = depth < DEEPEST_PART ? list(segment(depth + 1)) : () => [];
  return shape({ name: text, size: number, detail: text, is_remainder: flag, parts })(value);
};
export const section = shape({
  facts: list(fact),
  breakdown: maybe(
    shape({ title: text, parts: list(segment(0)), limit: maybe(number), limit_name: text, remarks: list(text) }),
  ),
  table: maybe(table),
  excerpts: list(shape({ title: text, lines: list(listedLine) })),
  title: text,
  count: number,
  is_open: flag,
  key: text,
});

/** @typedef {ReturnType<typeof span>} Span */
/** @typedef {ReturnType<typeof fact>} Fact */
/** @typedef {ReturnType<typeof fix>} Fix */
/** @typedef {ReturnType<typeof table>} Table */
/** @typedef {ReturnType<typeof listedLine>} ListedLine */
/** @typedef {ReturnType<typeof section>} Section */
