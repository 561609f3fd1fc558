// A view for a notebook output that has the report alone, as 0.1.0 saved them. No kernel is there to word it, so it
// shows all of the data and makes none of the choices of presentation.py.

import { bytes, count, duration } from "./format.js";

/** @import { ReportData, RunData } from "./report.js" */

const VERDICTS = new Map([
  [true, { label: "LEAK", tone: "leak" }],
  [false, { label: "NOT A LEAK", tone: "fine" }],
  [null, { label: "NOT ENOUGH EVIDENCE", tone: "unknown" }],
]);

/** @param {ReportData} report */
export function plainView(report) {
  const lines = report.runs.flatMap((run, index) => growth(run, `${run.title || index + 1}: `));
  const charts = [growthChart(report, [...growth(report, ""), ...lines]), ...report.findings.map(peakChart)];
  return { ...plainWords(report), runs: report.runs.map(plainWords), charts: charts.filter(Boolean) };
}

/** @param {RunData} run */
function plainWords(run) {
  const isVerdict = run.kind === "run" || (run.kind === "scan" && run.leak !== null);
  const figures = [
    [count(run.iterations), "iterations"],
    [bytes(run.bytes_per_iteration, true), "an iteration"],
    [bytes(run.peak_bytes), "peak"],
    ...(run.forecast ? [[bytes(run.forecast.headroom_bytes), `headroom (${run.forecast.limit})`]] : []),
    [duration(run.seconds), "elapsed"],
  ];
  return {
    ...(isVerdict ? VERDICTS.get(run.leak) : { label: run.kind.toUpperCase(), tone: "info" }),
    name: run.title,
    outlook: run.forecast?.summary,
    ending: run.status === "finished" ? "" : [run.status, run.ending].filter(Boolean).join(": "),
    figures: run.kind === "run" ? figures : [],
    findings: run.findings.map((finding, index) => ({
      in_full: index === 0 || finding.leak,
      place_label: "found at",
      held: bytes(finding.kept_bytes),
      reasons: finding.evidence,
    })),
  };
}

/** @param {RunData} run @param {string} prefix */
function growth({ timeline: { x, series } }, prefix) {
  return [...series].map(([name, values]) => ({ name: prefix + name, x, y: values.map((value) => value - values[0]) }));
}

/** @param {ReportData} report @param {ReturnType<typeof growth>} lines */
function growthChart({ kind, timeline, runs }, lines) {
  const layers = lines.filter(({ x }) => x.length > 1).map((line, hue) => ({ ...line, kind: "line", hue }));
  const x_label = (runs[0]?.timeline ?? timeline).axis;
  const chart = { title: "Growth since the start", x_label, layers, least_height: 1e7, of_timeline: kind === "run" };
  return layers.length > 0 && chart;
}

/** @param {ReportData["findings"][0]} finding */
function peakChart({ points, quantity }) {
  const dots = { name: "peak", kind: "dots", x: points.map(([x]) => x), y: points.map(([, y]) => y) };
  return points.length > 1 && { title: "Peak by input", x_label: quantity, layers: [dots] };
}
