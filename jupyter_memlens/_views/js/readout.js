// What a chart says at the place under the pointer.

import { bytes, count, duration } from "./format.js";

/** @import { Chart, Timeline } from "./report.js" */
/**
 * @typedef {object} Readout
 * @property {number[]} stops the rising x values that have a readout
 * @property {(stop: number) => string[][]} readout names and values
 * @typedef {Chart & Readout} Figure
 */

/** @param {Chart} chart @param {Timeline} timeline @returns {Figure} */
export const withReadout = (chart, timeline) => ({
  ...chart,
  ...(chart.of_timeline ? ofTimeline(timeline) : ofLayers(chart)),
});

/** Every series, drawn or not, as a total and as growth. @param {Timeline} timeline @returns {Readout} */
function ofTimeline({ axis, x, seconds, series }) {
  /** @param {number} row */
  function readout(row) {
    const position = axis === "second" ? "after" : `${count(x[row])} ${axis}s done`;
    const readings = [...series].map(([name, values]) => {
      const [start, value] = [values[0] ?? 0, values[row] ?? 0];
      return [name, `${bytes(value)} (${bytes(value - start, true)})`];
    });
    return [[position, duration(seconds[row] ?? 0)], ...readings];
  }
  return { stops: x, readout };
}

/** @param {Chart} chart @returns {Readout} */
function ofLayers({ layers, x_label }) {
  const series = layers.filter(({ kind }) => kind !== "marks");
  const stops = [...new Set(series.flatMap(({ x }) => x))].sort((a, b) => a - b);
  /** @param {number} stop */
  function readout(stop) {
    const readings = series.map(({ name, x, y }) => {
      const value = y[x.findIndex((position) => position >= stops[stop])];
      return [name, value === undefined ? "ended" : bytes(value, true)];
    });
    return [[x_label, count(stops[stop])], ...readings];
  }
  return { stops, readout };
}
