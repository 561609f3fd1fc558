// Everything below the chart: the answer, then the evidence in sections that open.

import { breakdownView } from "./breakdown.js";
import { el } from "./dom.js";
import { factsView } from "./facts.js";
import { count } from "./format.js";
import { listing } from "./listing.js";
import { tableView } from "./table.js";

/** @import { Child } from "./dom.js" */
/** @import { Section, Table } from "./layout.js" */
/** @import { Context } from "./places.js" */
/** @import { Report } from "./report.js" */
/** @import { Host } from "./types.js" */

/** @param {Report} report @param {Host} host */
export const answer = (report, host) => [
  ...report.answer.flatMap((section) => sectionView(section, report, host)),
  ...factsView(report.notes, contextOf(report, host)),
];

/** @param {Report} report @param {Host} host */
export const evidence = (report, host) => report.evidence.flatMap((section) => sectionView(section, report, host));

/** @param {Report} report @param {Host} host @returns {Context} */
const contextOf = (report, host) => ({ run: report, ownCell: report.own_cell, host });

/** @param {Section} section @param {Report} report @param {Host} host @returns {Child[]} */
function sectionView(section, report, host) {
  const { title } = section;
  const body = sectionBody(section, report, host);
  if (!title) return body;
  const summary = el("summary", "", title, " ", section.count > 0 && el("span", "tally", count(section.count)));
  return [Object.assign(el("details", "section", summary, ...body), { open: section.is_open })];
}

/** @param {Section} section @param {Report} report @param {Host} host @returns {Child[]} */
function sectionBody({ facts, breakdown, table, excerpts, key }, report, host) {
  const context = contextOf(report, host);
  if (breakdown) return [breakdownView(breakdown)];
  if (table) return [openableTable(table, report, host)];
  if (excerpts.length > 0) return [listing(excerpts, key, context)];
  const brief = facts.filter(({ is_detail }) => !is_detail);
  return factsView(brief, context);
}

/** @param {Table} table @param {Report} report @param {Host} host */
function openableTable(table, report, host) {
  const isOfRuns = table.name === "runs";
  /** @param {Table["rows"][0]} row */
  function explain(row) {
    const run = isOfRuns && report.runs[table.rows.indexOf(row)];
    return el("div", "", ...factsView(row.facts, run ? { run, ownCell: "", host } : contextOf(report, host)));
  }
  return tableView(table, explain, table.rows.length > (isOfRuns ? 2 : 1));
}
