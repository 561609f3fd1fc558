// The JSON form of _report/model.py, and the wording and charts that presentation.py adds to it.
// A saved report may come from anyone, so every field is forced to its type here.

export const FORMAT = 1;
const DEEPEST_PART = 12;

/** @template T @typedef {(value: unknown) => T} Reader */

/** @param {unknown} value @returns {Record<string, unknown>} */
const record = (value) => (value && typeof value === "object" ? { ...value } : {});
/** @type {Reader<string>} */
const text = (value) => (typeof value === "string" ? value : "");
/** @type {Reader<number>} */
const number = (value) => (typeof value === "number" && Math.abs(value) < 1e100 ? value : 0);
/** @type {Reader<boolean>} */
const flag = (value) => value === true;
/** @template T @param {Reader<T>} read @returns {Reader<T | null>} */
const maybe = (read) => (value) => (value === null || value === undefined ? null : read(value));
/** @template T @param {Reader<T>} read @returns {Reader<T[]>} */
const list = (read) => (value) => (Array.isArray(value) ? value.map(read) : []);
/** @template T @param {Reader<T>} read @returns {Reader<Map<string, T>>} */
const named = (read) => (value) => new Map(Object.entries(record(value)).map(([key, item]) => [key, read(item)]));
/** @type {Reader<[number, number]>} */
const pair = (value) => (Array.isArray(value) ? [number(value[0]), number(value[1])] : [0, 0]);

/**
 * @template {Record<string, Reader<unknown>>} S
 * @param {S} readers @returns {Reader<{ [K in keyof S]: ReturnType<S[K]> }>}
 */
const shape = (readers) => (value) => {
  const fields = record(value);
  const entries = Object.entries(readers).map(([key, read]) => [key, read(fields[key])]);
  return /** @type {{ [K in keyof S]: ReturnType<S[K]> }} */ (Object.fromEntries(entries));
};

const place = { file: text, line: number };
const location = shape({ ...place, source: text, function: text });
const fix = shape({ ...place, old: text, new: text, afterwards: text, condition: text });
const trail = {
  holder: text,
  device: text,
  exact: flag,
  location: maybe(location),
  fix: maybe(fix),
  path: list(shape({ step: text, type: text, count: number, kept_bytes: number })),
  saved: list(shape({ operation: text, count: number, kept_bytes: number })),
};
const finding = shape({
  ...trail,
  cause: text,
  leak: flag,
  summary: text,
  kept_bytes: number,
  bytes_per_iteration: number,
  calls: list(location),
  evidence: list(text),
  advice: text,
  quantity: text,
  outliers: list(shape({ iteration: number, peak_bytes: number, exact: flag, value: maybe(number), sample: text })),
  points: list(pair),
});
const tensorGroup = shape({
  ...trail,
  count: number,
  shape: maybe(list(number)),
  dtype: text,
  grad_fn: text,
  own_bytes: number,
  pinned_bytes: number,
  piles_up: flag,
});
const line = shape({
  ...place,
  source: text,
  function: text,
  kept_bytes: maybe(number),
  peak_bytes: maybe(number),
  exact: flag,
});
const timeline = shape({
  axis: text,
  x: list(number),
  seconds: list(number),
  series: named(list(number)),
  trend: list(pair),
});
const sourceFile = shape({ file: text, path: text, aliases: list(text), cell_id: text, text, digest: text });
const runFields = {
  kind: text,
  status: text,
  title: text,
  started: text,
  seconds: number,
  leak: maybe(flag),
  cause: text,
  summary: text,
  ending: text,
  iterations: number,
  total_iterations: number,
  loop: maybe(location),
  bytes_per_iteration: number,
  peak_bytes: number,
  forecast: maybe(
    shape({
      limit: text,
      limit_bytes: number,
      headroom_bytes: number,
      summary: text,
      iterations_left: maybe(number),
      seconds_left: maybe(number),
    }),
  ),
  findings: list(finding),
  tensors: list(tensorGroup),
  lines: list(line),
  timeline,
  notes: list(text),
  sources: list(sourceFile),
};
const runData = shape(runFields);
const reportData = shape({ ...runFields, format: number, runs: list(runData), statements: list(text) });

const chart = shape({
  title: text,
  x_label: text,
  whole: flag,
  compact: flag,
  of_timeline: flag,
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
const findingWords = shape({
  in_full: flag,
  place_label: text,
  held: text,
  reasons: list(text),
  stack: list(list(text)),
});
const wordFields = {
  name: text,
  label: text,
  tone: text,
  outlook: text,
  ending: text,
  figures: list(list(text)),
  own_cell: text,
  findings: list(findingWords),
};
const words = shape(wordFields);
/** @param {number} depth @returns {Reader<import("./breakdown.js").Segment>} */
const segment = (depth) => (value) => {
  const parts = depth < DEEPEST_PART ? list(segment(depth + 1)) : () => [];
  return shape({ name: text, size: number, detail: text, is_remainder: flag, parts })(value);
};
const view = shape({
  ...wordFields,
  charts: list(chart),
  runs: list(words),
  breakdowns: list(
    shape({ title: text, parts: list(segment(0)), limit: maybe(number), limit_name: text, remarks: list(text) }),
  ),
  keepers: list(shape({ size: text, hops: list(shape({ step: text, type: text, reason: text })) })),
});

/** @param {RunData} data @param {ReturnType<typeof words>} added */
const worded = (data, added) => ({
  ...data,
  ...added,
  findings: data.findings.map((item, index) => ({ ...item, ...findingWords(added.findings[index]) })),
});

/** @param {unknown} json */
export function readReport(json) {
  const data = reportData(json);
  const added = view(record(json).view);
  const runs = data.runs.map((item, index) => worded(item, words(added.runs[index])));
  const { charts, breakdowns, keepers } = added;
  return {
    ...worded(data, added),
    format: data.format,
    statements: data.statements,
    charts,
    breakdowns,
    keepers,
    runs,
  };
}

/** @typedef {ReturnType<typeof runData>} RunData */
/** @typedef {ReturnType<typeof reportData>} ReportData */
/** @typedef {ReturnType<typeof readReport>} Report */
/** @typedef {Report["runs"][0]} Run */
/** @typedef {Run["findings"][0]} Finding */
/** @typedef {ReturnType<typeof chart>} Chart */
/** @typedef {Chart["layers"][0]} Layer */
/** @typedef {ReturnType<typeof tensorGroup>} TensorGroup */
/** @typedef {ReturnType<typeof line>} Line */
/** @typedef {ReturnType<typeof timeline>} Timeline */
/** @typedef {ReturnType<typeof fix>} Fix */
/** @typedef {ReturnType<typeof sourceFile>} SourceFile */
/** @typedef {{ file: string, line: number, source: string }} Place */
