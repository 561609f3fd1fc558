// What the charts draw, apart from how. curves.py makes the same choices for the chart image.

import { largest } from "./dom.js";
import { bytes, count, duration, runName } from "./wording.js";

/** @import { Finding, Report, Run, Timeline } from "./report.js" */
/**
 * @typedef {object} Layer
 * @property {string} name
 * @property {"line" | "band" | "trend" | "limit" | "dots" | "marks"} kind
 * @property {number} hue the place in the palette
 * @property {number[]} x
 * @property {number[]} y
 * @property {number[]} [base] a band's lower edge
 * @property {string[]} [labels]
 *
 * @typedef {object} Figure
 * @property {string} title
 * @property {string} xLabel
 * @property {boolean} whole whether x only takes whole numbers
 * @property {boolean} [compact] whether there is so little to see that a strip will do
 * @property {Layer[]} layers
 * @property {number[]} stops the rising x values that have a readout
 * @property {(stop: number) => [string, string][]} readout
 */

const MB = 1e6;
export const FLAT = 10 * MB; // the least height of the axis, so that noise looks like noise
const AXES = new Map([
  ["iteration", "iteration"],
  ["step", "step of the inner loop"],
  ["second", "seconds"],
]);
const HOST_SERIES = ["private", "file-backed", "live", "workers", "shared"]; // in the order of the palette
const TITLE = "Growth since the start"; // totals would flatten a leak against what the imports take

/** @param {number[]} values */
const last = (values) => values[values.length - 1];
/** @param {number[]} values */
const growth = (values, start = values[0]) => values.map((value) => value - start);

/** @param {Timeline} timeline @returns {[string, number[]][]} */
const columns = ({ series, x }) =>
  [...series].filter(([name, values]) => values.length === x.length && x.length > 1 && !name.endsWith("peak"));

/** @param {Report} report @returns {Figure | null} */
export function growthFigure(report) {
  if (report.kind === "comparison") return comparisonFigure(report.runs);
  const { timeline } = report;
  const series = movingSeries(report).flatMap(({ name, values, hue }) => seriesLayers(timeline, name, values, hue));
  if (series.length === 0) return null;
  const xLabel = AXES.get(timeline.axis) ?? "";
  return {
    title: TITLE,
    xLabel,
    whole: timeline.axis !== "second",
    compact: report.status !== "running" && report.cause === "none" && report.leak === false,
    layers: [...series, ...trend(timeline, series), ...limit(report, series), ...worst(report)],
    stops: timeline.x,
    readout: (row) => [
      timeline.axis === "second"
        ? ["after", duration(timeline.x[row])]
        : [`${count(timeline.x[row])} ${timeline.axis}s done`, duration(timeline.seconds[row] ?? 0)],
      ...[...timeline.series].map(([name, values]) => reading(name, values[row] ?? 0, values[0] ?? 0)),
    ],
  };
}

/** @param {string} name @param {number} value @param {number} start @returns {[string, string]} */
const reading = (name, value, start) => [name, `${bytes(value)} (${bytes(value - start, true)})`];

/** The series that have something to show, with their places in the palette. @param {Report} report */
function movingSeries({ timeline, cause }) {
  /** @param {number[]} values */
  const span = (values) => largest(values) + largest(values.map((value) => -value));
  const floor = Math.max(MB, 0.05 * largest([...timeline.series.values()].map(span)));
  const all = columns(timeline);
  const own = timeline.series.get("private") ?? [];
  const devices = all.map(([name]) => name).filter((name) => !HOST_SERIES.includes(name));
  /** @param {[string, number[]]} series */
  function shown([name, values]) {
    // Live bytes are news where they part from private memory: flat beneath it, they show an allocator's slack.
    if (name === "live") return cause !== "none" && span(values.map((value, row) => value - own[row])) >= 2 * floor;
    return span(values) >= floor || name === "private" || name.endsWith("allocated");
  }
  return all.filter(shown).map(([name, values]) => ({ name, values, hue: [...HOST_SERIES, ...devices].indexOf(name) }));
}

/** @param {Timeline} timeline @param {string} name @param {number[]} values @param {number} hue @returns {Layer[]} */
function seriesLayers({ x, series }, name, values, hue) {
  /** @type {Layer} */
  const line = { name, kind: "line", hue, x, y: growth(values) };
  const peakName = name === "private" ? "peak" : name.replace("allocated", "peak");
  const peaks = series.get(peakName);
  if (peakName === name || peaks?.length !== x.length) return [line];
  const y = peaks.map((peak, row) => Math.max(peak, values[row]) - values[0]);
  return [line, { name: peakName, kind: "band", hue, x, y, base: line.y }];
}

/** Along the line whose rise it matches best. @param {Timeline} timeline @param {Layer[]} series @returns {Layer[]} */
function trend(timeline, series) {
  if (timeline.trend.length !== 2) return [];
  const [[x0, y0], [x1, y1]] = timeline.trend;
  const from = Math.max(
    timeline.x.findIndex((x) => x >= x0),
    0,
  );
  /** @param {Layer} layer */
  const misfit = ({ y }) => Math.abs(last(y) - y[from] - (y1 - y0));
  const [{ y }] = series.filter(({ kind }) => kind === "line").sort((a, b) => misfit(a) - misfit(b));
  return [{ name: "trend", kind: "trend", hue: 0, x: [x0, x1], y: [last(y) - (y1 - y0), last(y)] }];
}

/**
 * Drawn only once it is near: a distant limit would flatten the curves.
 * @param {Run} run @param {Layer[]} series @returns {Layer[]}
 */
function limit({ forecast, timeline: { x, series: totals } }, series) {
  const start = (totals.get(`${forecast?.limit} allocated`) ?? totals.get("private"))?.[0];
  if (!forecast || start === undefined) return [];
  const y = forecast.limit_bytes - start;
  if (y > 2 * Math.max(FLAT, largest(series.flatMap((layer) => layer.y)))) return [];
  return [{ name: `limit (${bytes(forecast.limit_bytes)})`, kind: "limit", hue: 0, x: [x[0], last(x)], y: [y, y] }];
}

/** @param {Run} run @returns {Layer[]} */
function worst({ findings, timeline }) {
  const outliers = timeline.axis === "iteration" ? (findings[0]?.outliers ?? []) : [];
  // Iterations count from 0, and a row holds the peak of those that ended by its x.
  return marks(outliers, (outlier) => timeline.x.find((x) => x > outlier.iteration) ?? last(timeline.x));
}

/**
 * @param {Finding["outliers"]} outliers
 * @param {(outlier: Finding["outliers"][0]) => number} position
 * @returns {Layer[]}
 */
function marks(outliers, position) {
  if (outliers.length === 0) return [];
  const [y, labels] = [outliers.map((o) => o.peak_bytes), outliers.map((o) => count(o.iteration))];
  return [{ name: "worst", kind: "marks", hue: 0, x: outliers.map(position), y, labels }];
}

/** Peak against the quantity that explains it. @param {Report} report @returns {Figure | null} */
export function peakFigure({ findings }) {
  const finding = findings.find(({ points }) => points.length > 1);
  if (!finding) return null;
  const points = [...finding.points].sort((a, b) => a[0] - b[0]);
  const [x, y] = [points.map((point) => point[0]), points.map((point) => point[1])];
  const xLabel = finding.quantity || "input size";
  const measured = finding.outliers.filter(({ value }) => value !== null);
  return {
    title: "Peak by input",
    xLabel,
    whole: x.every(Number.isInteger),
    layers: [{ name: "iterations", kind: "dots", hue: 0, x, y }, ...marks(measured, ({ value }) => value ?? 0)],
    stops: x,
    readout: (stop) => [
      [xLabel, count(x[stop])],
      ["peak", bytes(y[stop])],
    ],
  };
}

/** One curve a run, all of the series that grew most in any. @param {Run[]} runs @returns {Figure | null} */
function comparisonFigure(runs) {
  const all = runs.flatMap(({ timeline }) => columns(timeline)).filter(([name]) => name !== "file-backed");
  // Live bytes go first where they show much of it: private memory also falls as malloc returns an earlier run's.
  /** @param {[string, number[]]} column */
  const weight = ([name, values]) => (last(values) - values[0]) * (name === "live" ? 3 : 1);
  const series = all.sort((a, b) => weight(b) - weight(a))[0]?.[0];
  /** @type {Layer[]} */
  const layers = runs.flatMap((run, hue) => {
    const { x } = run.timeline;
    const values = new Map(columns(run.timeline)).get(series) ?? x.map(() => 0);
    return x.length > 1 && series ? [{ name: runName(run, hue), kind: "line", hue, x, y: growth(values) }] : [];
  });
  if (layers.length === 0) return null;
  const stops = [...new Set(layers.flatMap(({ x }) => x))].sort((a, b) => a - b);
  const xLabel = [...new Set(runs.map((run) => AXES.get(run.timeline.axis)))].join(" / ");
  /** @type {Figure["readout"]} */
  const readout = (stop) => [
    [xLabel, count(stops[stop])],
    ...layers.map(({ name, x, y }) => {
      const value = y[x.findIndex((position) => position >= stops[stop])];
      return /** @type {[string, string]} */ ([name, value === undefined ? "ended" : bytes(value, true)]);
    }),
  ];
  return { title: `${TITLE} (${series})`, xLabel, whole: stops.every(Number.isInteger), layers, stops, readout };
}
