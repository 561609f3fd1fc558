// What a chart says at the place under the pointer.

import { bytes, count } from "./format.js";

/** @import { Chart } from "./report.js" */
/**
 * @typedef {object} Readout
 * @property {number[]} stops the rising x values that have a readout
 * @property {(stop: number) => string[][]} readout names and values
 * @typedef {Chart & Readout} Figure
 */

/** An area reads as its own thickness. @param {Chart} chart @returns {Figure} */
export function withReadout(chart) {
  const series = chart.layers.filter(({ kind }) => kind !== "marks" && kind !== "limit");
  const stops = [...new Set(series.flatMap(({ x }) => x))].sort((a, b) => a - b);
  /** @param {number} stop */
  function readout(stop) {
    const readings = series.map(({ name, x, y, base }) => {
      const row = x.findIndex((position) => position >= stops[stop]);
      return [name, row < 0 ? "ended" : bytes(y[row] - (base[row] ?? 0), true)];
    });
    return [[chart.x_label, count(stops[stop])], ...readings];
  }
  return { ...chart, stops, readout };
}
