// The source, with kept and peak memory beside each line.

import { bar, el, largest, outcome, set } from "./dom.js";
import { explained, placeLink } from "./finding.js";
import { atLeast, bytes, sharedIndent } from "./format.js";

/** @import { Context } from "./finding.js" */
/** @import { Line, Run } from "./report.js" */

/** @param {Context} context */
export function listing(context) {
  const { lines } = context.run;
  const jumped = outcome();
  const mostKept = largest(lines.map((line) => line.kept_bytes ?? 0));
  const mostPeak = largest(lines.map((line) => line.peak_bytes ?? 0));

  /** @param {Line} line @param {number} margin */
  function row(line, margin) {
    const { kept_bytes: kept, peak_bytes: peak } = line;
    const mark = markOf(line, context.run);
    return el(
      "tr",
      mark ? "marked" : kept === null ? "idle" : "",
      el("td", "number gauge", kept && bar(kept, mostKept, "kept"), kept && bytes(kept, true)),
      el("td", "number gauge", peak && bar(peak, mostPeak), peak && atLeast(peak, line.exact)),
      el("td", "number muted", placeLink(line, context, jumped, String(line.line))),
      el("td", "text", hanging(line.source.slice(margin), mark)),
    );
  }

  const groups = scopes(lines).map((scope) => {
    const margin = sharedIndent(scope.map(({ source }) => source));
    return el("tbody", "", heading(scope[0]), ...scope.map((line) => row(line, margin)));
  });
  const meaning = context.run.loop ? "still alive when a traced iteration ends" : "what the statement left alive";
  const key = `Kept: ${meaning}. Peak: above the level at which the line began`;
  const sampled = lines.some((line) => line.peak_bytes && !line.exact) ? "; ≥ marks a sampled lower bound." : ".";
  const table = el("div", "scroll", el("table", "lines", ...groups));
  return el("div", "", table, jumped.element, el("div", "key", key + sampled));
}

/** Runs of lines from one function. @param {Line[]} lines */
function scopes(lines) {
  /** @type {Line[][]} */
  const groups = [];
  for (const line of lines) {
    const group = groups.at(-1);
    if (group?.[0].file === line.file && group[0].function === line.function) group.push(line);
    else groups.push([line]);
  }
  return groups;
}

/** @param {Line} line */
function heading(line) {
  const scope = el("th", "scope", line.file, line.function && el("span", "", " · ", el("code", "", line.function)));
  return el("tr", "", el("th", "number", "Kept"), el("th", "number", "Peak"), set(scope, { colspan: "2" }));
}

/** @param {Line} line @param {Run} run */
function markOf(line, run) {
  const finding = explained(run).find(({ location: at }) => at?.file === line.file && at.line === line.line);
  return finding && el("span", "mark", `◀ ${finding.place_label.replace(" at", " here")}`);
}

/** A line that wraps stays to the right of its own indentation. @param {string} source @param {Node | undefined} mark */
function hanging(source, mark) {
  const code = el("code", "", source, mark);
  const depth = `min(${Math.max(source.search(/\S/), 0) + 4}ch, 8cqw)`;
  Object.assign(code.style, { display: "block", paddingLeft: depth, textIndent: `calc(-1 * ${depth})` });
  return code;
}
