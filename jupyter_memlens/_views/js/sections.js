// Everything below the chart: the answer, then the evidence in sections that open.

import { breakdownView } from "./breakdown.js";
import { badge, el, prose } from "./dom.js";
import { explained, facts, findingFacts, tensorFacts } from "./finding.js";
import { keepersView } from "./keepers.js";
import { listing } from "./listing.js";
import { table } from "./table.js";
import { atLeast, bytes, count } from "./format.js";

/** @import { Child } from "./dom.js" */
/** @import { Fact } from "./finding.js" */
/** @import { Finding, Report, Run, TensorGroup } from "./report.js" */
/** @import { Column } from "./table.js" */
/** @import { Host } from "./types.js" */

/** @type {Column<Finding>[]} */
const FINDING_COLUMNS = [
  {
    name: "Finding",
    text: (f) => `${f.holder} ${f.summary}`,
    draw: (f) => (f.holder ? el("code", "", f.holder) : prose(f.summary)),
  },
  { name: "Cause", text: (f) => f.cause, needs: "medium" },
  {
    name: "Leak",
    text: (f) => (f.leak ? "yes" : "no"),
    draw: (f) => (f.leak ? el("b", "alarm", "yes") : "no"),
    needs: "narrow",
  },
  { name: "Device", text: (f) => f.device, needs: "medium" },
  { name: "Kept", text: (f) => bytes(f.kept_bytes), size: (f) => f.kept_bytes },
  {
    name: "An iteration",
    text: (f) => bytes(f.bytes_per_iteration, true),
    size: (f) => f.bytes_per_iteration,
    needs: "narrow",
  },
];

/** @type {Column<TensorGroup>[]} */
const TENSOR_COLUMNS = [
  { name: "Holder", text: (t) => t.holder, draw: (t) => el("code", "", t.holder) },
  { name: "Pinned", text: (t) => atLeast(t.pinned_bytes, t.exact), size: (t) => t.pinned_bytes },
  { name: "Own", text: (t) => bytes(t.own_bytes), size: (t) => t.own_bytes },
  { name: "Count", text: (t) => count(t.count), size: (t) => t.count, needs: "narrow" },
  {
    name: "Graphs",
    text: (t) => (t.piles_up ? "pile up" : "one step"),
    draw: (t) => (t.piles_up ? el("b", "alarm", "pile up") : "one step"),
    needs: "narrow",
  },
  { name: "Shape", text: (t) => (t.shape ? t.shape.join("×") || "scalar" : "mixed"), needs: "medium" },
  { name: "grad_fn", text: (t) => t.grad_fn, needs: "wide" },
  { name: "dtype", text: (t) => t.dtype, needs: "wide" },
  { name: "Device", text: (t) => t.device, needs: "medium" },
];

/** @type {Column<Run>[]} */
const RUN_COLUMNS = [
  { name: "Run", text: (run) => run.name },
  { name: "Verdict", text: (run) => run.label, draw: (run) => badge(run.tone, run.label), needs: "narrow" },
  { name: "Cause", text: (run) => run.cause, needs: "medium" },
  { name: "Iterations", text: (run) => count(run.iterations), size: (run) => run.iterations, needs: "medium" },
  { name: "An iteration", text: (run) => bytes(run.bytes_per_iteration, true), size: (run) => run.bytes_per_iteration },
  { name: "Peak", text: (run) => bytes(run.peak_bytes), size: (run) => run.peak_bytes },
];

/**
 * Every leak in full, or else the main finding, and a remark for each of the rest.
 * @param {Report} run @param {Host} host
 */
export function answer(run, host) {
  /** @type {Fact[]} */
  const remarks = listed(run).flatMap((f) => (f.in_full ? [] : [["Also", prose(f.summary)]]));
  /** @type {Fact[]} */
  const notes = run.notes.map((note) => ["Note", el("span", "muted", prose(note))]);
  const findings = explained(run).flatMap((finding, index) => [
    index > 0 && el("div", "subhead", badge("leak", "ALSO A LEAK"), " ", prose(finding.summary)),
    facts(findingFacts(finding, { run, host }, false)),
  ]);
  const breakdowns = run.breakdowns.map(breakdownView);
  return [
    ...(run.leak ? [...findings, ...breakdowns] : [...breakdowns, ...findings]),
    keepersView(run.keepers, run.statements),
    facts([...remarks, ...notes]),
    run.runs.length > 0 && runsTable(run.runs, host),
  ];
}

/** As `split_findings` in wording.py has it. @param {Run} run */
function listed({ kind, findings }) {
  if (["top", "why"].includes(kind)) return [];
  return kind === "comparison" ? findings.filter(({ cause }) => cause !== "none") : findings;
}

/** @param {Report} run @param {Host} host */
export function evidence(run, host) {
  const context = { run, host };
  const { lines, tensors } = run;
  const findings = listed(run);
  /** @param {Finding} f */
  const explain = (f) => facts([["What", prose(f.summary)], ...findingFacts(f, context, true)]);
  return [
    lines.length > 0 && section("Memory by line", "", run.cause === "native" || !run.loop, listing(context)),
    findings.some((finding) => finding.cause !== "none") &&
      section("Findings", count(findings.length), false, table("findings", findings, FINDING_COLUMNS, explain)),
    tensors.length > 0 &&
      section(
        "Tensors with grad history",
        count(tensors.length),
        run.kind === "scan",
        table("tensors", tensors, TENSOR_COLUMNS, (group) => facts(tensorFacts(group, context))),
      ),
  ];
}

/** @param {string} title @param {string} tally @param {boolean} open @param {Child} body */
function section(title, tally, open, body) {
  const summary = el("summary", "", title, " ", tally && el("span", "tally", tally));
  return Object.assign(el("details", "section", summary, body), { open });
}

/** @param {Run[]} runs @param {Host} host */
function runsTable(runs, host) {
  /** @param {Run} run */
  const explain = (run) => {
    // Places name their cell: "cell line 5" would mean the comparison's own.
    const context = { run: { ...run, own_cell: "" }, host };
    const findings = explained(run).flatMap((finding) => findingFacts(finding, context, true));
    return facts([["What", prose(run.summary)], ...findings]);
  };
  return table("runs", runs, RUN_COLUMNS, explain, runs.length > 2);
}
