// What the view needs of a report's JSON, and the layout and charts that presentation.py adds to it.

import { fact, section, verdict } from "./layout.js";
import { flag, list, number, record, shape, text } from "./readers.js";

export const FORMAT = 1;

const sourceFile = shape({ file: text, path: text, aliases: list(text), cell_id: text, text, digest: text });
const run = shape({ title: text, sources: list(sourceFile) });
const reportData = shape({
  format: number,
  status: text,
  started: text,
  iterations: number,
  total_iterations: number,
  runs: list(run),
});
const chart = shape({
  title: text,
  x_label: text,
  whole: flag,
  compact: flag,
  least_height: number,
  layers: list(
    shape({
      name: text,
      kind: text,
      hue: number,
      x: list(number),
      y: list(number),
      base: list(number),
      labels: list(text),
    }),
  ),
});
const layout = shape({
  answer: list(section),
  notes: list(fact),
  evidence: list(section),
  charts: list(chart),
  own_cell: text,
});

/** @param {unknown} json */
export function readReport(json) {
  const added = record(record(json).layout);
  return { ...run(json), ...reportData(json), ...layout(added), ...verdict(added.verdict) };
}

/** @typedef {ReturnType<typeof readReport>} Report */
/** @typedef {ReturnType<typeof run>} Run */
/** @typedef {ReturnType<typeof chart>} Chart */
/** @typedef {Chart["layers"][0]} Layer */
/** @typedef {import("./layout.js").Fix} Fix */
/** @typedef {ReturnType<typeof sourceFile>} SourceFile */
/** @typedef {{ file: string, line: number, source: string }} Place */
