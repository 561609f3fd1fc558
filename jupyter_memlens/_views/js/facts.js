// Labelled facts, and the spans of text that they are made of.

import { badge, bar, el, largest, outcome, prose } from "./dom.js";
import { editView } from "./edit.js";
import { capitalised } from "./format.js";
import { placeLink } from "./places.js";

/** @import { Child } from "./dom.js" */
/** @import { Fact, Span } from "./layout.js" */
/** @import { Context } from "./places.js" */

const DEEPEST_INDENT = 12;

/** @param {Span} span @returns {Child} */
export function spanView({ text, style, tone }) {
  if (!text) return null;
  if (style === "prose") return prose(text);
  if (style === "strong") return el("b", "", prose(text));
  if (style === "muted") return el("span", "muted", text);
  if (style === "code") return el("code", "", text);
  if (style === "holder") return el("span", "", el("code", "holder", text), " ");
  if (style === "source") return el("div", "source", el("code", "", text));
  if (style === "alarm") return el("b", "alarm", text);
  if (style === "badge") return badge(tone, text);
  return text;
}

/** @param {Fact[]} facts @param {Context} context */
export function factsView(facts, context) {
  const headings = facts.filter(({ kind }) => kind === "heading");
  // An edit shows its own condition, right above its Apply button.
  const listed = facts.filter(({ kind }) => kind !== "heading" && kind !== "condition");
  const items = listed.flatMap((fact) => [el("dt", "", capitalised(fact.label)), el("dd", "", content(fact, context))]);
  return [
    ...headings.map(({ rows }) =>
      el("div", "subhead", badge("leak", "ALSO A LEAK"), " ", ...rows.flat().map(spanView)),
    ),
    items.length > 0 && el("dl", "facts", ...items),
  ];
}

/** @param {Fact} fact @param {Context} context */
function content({ kind, rows, fix }, context) {
  if (fix) return editView(fix, context);
  if (["frames", "worst", "trail", "hops"].includes(kind)) return grid(kind, rows);
  if (kind === "list") return el("ul", "", ...rows.map((row) => el("li", "", ...row.map(spanView))));
  if (kind === "statements") {
    const statements = rows.flat().map(({ text }) => text);
    return el("div", "source statements", el("code", "", statements.join("\n")));
  }
  return el("div", "", ...rows.map((row) => line(row, context)));
}

/** @param {Span[]} spans @param {Context} context */
function line(spans, context) {
  const jumped = outcome();
  const parts = spans.map((span) => (span.link ? placeLink(span.link, context, jumped, span.text) : spanView(span)));
  return el("div", "", ...parts, spans.some(({ link }) => link) && jumped.element);
}

/** @param {string} kind @param {Span[][]} rows */
function grid(kind, rows) {
  const most = largest(rows.flat().map(({ size }) => size));
  /** @param {Span} span */
  function cell(span) {
    if (span.style === "number") return el("td", "number gauge", bar(span.size, most), span.text);
    if (!span.indent) return el("td", "", spanView(span));
    const step = el("span", "hop", el("span", "muted", "↳ "), spanView(span));
    step.style.marginLeft = `${Math.min(span.indent - 1, DEEPEST_INDENT) * 12}px`;
    return el("td", "", step);
  }
  return el("table", `plain ${kind}`, el("tbody", "", ...rows.map((row) => el("tr", "", ...row.map(cell)))));
}
