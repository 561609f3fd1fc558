// The source, with kept and peak memory beside each line.

import { bar, el, largest, outcome, set } from "./dom.js";
import { sharedIndent } from "./format.js";
import { placeLink } from "./places.js";

/** @import { ListedLine, Section } from "./layout.js" */
/** @import { Context } from "./places.js" */

/** @param {Section["excerpts"]} excerpts @param {string} key @param {Context} context */
export function listing(excerpts, key, context) {
  const jumped = outcome();
  const allLines = excerpts.flatMap(({ lines }) => lines);
  const mostKept = largest(allLines.map(({ kept }) => kept.size));
  const mostPeak = largest(allLines.map(({ peak }) => peak.size));

  /** @param {ListedLine} line @param {number} margin */
  function row({ number, source, kept, peak, mark, has_run }, margin) {
    return el(
      "tr",
      mark ? "marked" : has_run ? "" : "idle",
      el("td", "number gauge", kept.text && bar(kept.size, mostKept, "kept"), kept.text),
      el("td", "number gauge", peak.text && bar(peak.size, mostPeak), peak.text),
      el("td", "number muted", number.link && placeLink(number.link, context, jumped, number.text)),
      el("td", "text", hanging(source.slice(margin), mark)),
    );
  }

  const groups = excerpts.map(({ title, lines }) => {
    const margin = sharedIndent(lines.map(({ source }) => source));
    return el("tbody", "", heading(title), ...lines.map((line) => row(line, margin)));
  });
  return el("div", "", el("div", "scroll", el("table", "lines", ...groups)), jumped.element, el("div", "key", key));
}

/** @param {string} title */
function heading(title) {
  const scope = set(el("th", "scope", title), { colspan: "2" });
  return el("tr", "", el("th", "number", "Kept"), el("th", "number", "Peak"), scope);
}

/** A line that wraps stays to the right of its own indentation. @param {string} source @param {string} mark */
function hanging(source, mark) {
  const code = el("code", "", source, mark && el("span", "mark", `◀ ${mark}`));
  const depth = `min(${Math.max(source.search(/\S/), 0) + 4}ch, 8cqw)`;
  Object.assign(code.style, { display: "block", paddingLeft: depth, textIndent: `calc(-1 * ${depth})` });
  return code;
}
