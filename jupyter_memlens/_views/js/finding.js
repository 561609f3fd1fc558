// One finding or group of tensors, explained: who holds it, where it is stored, why, and what to do.

import { bar, button, el, largest, outcome, prose } from "./dom.js";
import { atLeast, bytes, capitalised, count, sharedIndent, wholeLines } from "./format.js";

/** @import { Child } from "./dom.js" */
/** @import { Finding, Fix, Place, Run, TensorGroup } from "./report.js" */
/** @import { Host } from "./types.js" */
/** @typedef {{ run: Run, host: Host }} Context */
/** @typedef {[string, Child]} Fact */

/** The findings that are shown in full. @param {Run} run */
export const explained = (run) => run.findings.filter((finding) => finding.in_full);

/** @param {{ file: string, line: number }} place @param {Run} run */
const placeName = ({ file, line }, run) => (file && file === run.own_cell ? `cell line ${line}` : `${file}:${line}`);

/** The real path where the report has it. @param {{ file: string }} place @param {Run} run */
const pathOf = ({ file }, run) => run.sources.find((source) => source.file === file)?.path || file;

/** A list of labelled facts, less the empty ones. @param {Fact[]} rows */
export function facts(rows) {
  const shown = rows.filter(([, content]) => content);
  const items = shown.flatMap(([name, content]) => [el("dt", "", name), el("dd", "", content)]);
  return shown.length > 0 && el("dl", "facts", ...items);
}

/** @param {Finding} finding @param {Context} context @param {boolean} inDepth @returns {Fact[]} */
export function findingFacts(finding, context, inDepth) {
  const holder = el("div", "", el("code", "holder", finding.holder), " ", el("span", "muted", finding.held));
  const why = finding.reasons.map((text) => el("li", "", prose(text)));
  return [
    ["Held by", finding.holder && holder],
    [capitalised(finding.place_label), origin(finding, finding.calls, context)],
    ["Why", why.length > 0 && el("ul", "", ...why)],
    ["C stack", nativeStack(finding)],
    ["Worst", worst(finding)],
    ...(inDepth ? trail(finding) : []),
    ["Fix", finding.fix && fixView(finding.fix, context)],
    ["Advice", finding.advice && prose(finding.advice)],
  ];
}

/** @param {TensorGroup} group @param {Context} context @returns {Fact[]} */
export function tensorFacts(group, context) {
  const harmless = "This is one step's graph. It goes when the tensor is next replaced.";
  return [
    ["Stored at", origin(group, [], context)],
    ...trail(group),
    ["Fix", group.fix && fixView(group.fix, context)],
    ["Note", !group.piles_up && harmless],
  ];
}

/**
 * A place in the code, as a link where the host can go there.
 * @param {Place} place @param {Context} context @param {ReturnType<typeof outcome>} jumped
 */
export function placeLink(place, { run, host }, jumped, name = placeName(place, run)) {
  const { jump } = host;
  if (!jump) return el("span", "", name);
  const link = button("link", () => jumped.attempt(() => jump(place, run)), name);
  link.title = `Go to ${placeName({ ...place, file: pathOf(place, run) }, run)}`;
  return link;
}

/** @param {Finding | TensorGroup} item @param {Place[]} calls @param {Context} context */
function origin({ location, fix }, calls, context) {
  if (!location) return null;
  const jumped = outcome();
  const callers = [...calls].reverse().flatMap((call) => [", called from ", placeLink(call, context, jumped)]);
  const source = location.source.trim();
  return el(
    "div",
    "",
    placeLink(location, context, jumped),
    location.function && el("span", "", " in ", el("code", "", location.function)),
    ...callers,
    jumped.element,
    source && !fix?.old.includes(source) && el("div", "source", el("code", "", source)),
  );
}

/** @param {Finding} finding */
function nativeStack({ stack }) {
  const frames = stack.map(([name, ...where]) =>
    el("li", "", el("code", "", name), " ", el("span", "muted", where.filter(Boolean).join(" · "))),
  );
  return frames.length > 0 && el("ol", "frames", ...frames);
}

/** @param {Finding} finding */
function worst({ outliers, quantity }) {
  const rows = outliers.map(({ iteration, peak_bytes, exact, value, sample }) =>
    el(
      "tr",
      "",
      el("td", "nowrap", `iteration ${count(iteration)}`),
      el("td", "number", el("b", "", atLeast(peak_bytes, exact))),
      value !== null && el("td", "", el("code", "", `${quantity || "size"} = ${count(value)}`)),
      el("td", "", el("code", "", sample)),
    ),
  );
  return rows.length > 0 && el("table", "plain worst", el("tbody", "", ...rows));
}

/** @param {Finding | TensorGroup} item @returns {Fact[]} */
function trail({ path, saved }) {
  const most = largest([...path, ...saved].map((row) => row.kept_bytes));
  /** @param {Child} name @param {string} what @param {number} size */
  const row = (name, what, size) =>
    el("tr", "", el("td", "", name), el("td", "muted", what), el("td", "number gauge", bar(size, most), bytes(size)));
  const hops = path.map((hop, depth) => {
    const step = el("span", "hop", depth > 0 && el("span", "muted", "↳ "), el("code", "", hop.step));
    step.style.marginLeft = `${Math.min(Math.max(depth - 1, 0), 12) * 12}px`;
    return row(step, hop.count === 1 ? hop.type : `${count(hop.count)} × ${hop.type}`, hop.kept_bytes);
  });
  const nodes = saved.map((op) => row(el("code", "", op.operation), `${count(op.count)} ×`, op.kept_bytes));
  return [
    ["Path", hops.length > 0 && el("table", "plain trail", el("tbody", "", ...hops))],
    ["Graph saved", nodes.length > 0 && el("table", "plain trail", el("tbody", "", ...nodes))],
  ];
}

/**
 * The edit in full, with its own place: Apply changes nothing that this does not show.
 * @param {Fix} fix @param {Context} context
 */
function fixView(fix, context) {
  const done = outcome();
  const { applyFix } = context.host;
  const copy = button("button", () => done.attempt(() => copyText(fix.new)), "Copy");
  const apply = applyFix && button("button primary", () => done.attempt(() => applyFix(fix, context.run)), "Apply fix");
  const path = pathOf(fix, context.run);
  const name = placeName(path.endsWith(fix.file) ? fix : { ...fix, file: path }, context.run);
  const place = placeLink({ ...fix, source: wholeLines(fix.old)[0] ?? "" }, context, done, name);
  const condition = fix.condition && el("div", "condition", prose(fix.condition));
  const head = el("div", "fix-head", place, el("span", "actions", copy, apply));
  return el("div", "fix", condition, head, diff(fix), done.element);
}

/** @param {Fix} fix */
function diff(fix) {
  const [before, after] = [wholeLines(fix.old), wholeLines(fix.new)];
  const indent = sharedIndent([...before, ...after]);
  const paired = before.length === after.length;
  /** @param {"del" | "ins"} tag @param {string[]} lines @param {string[]} others */
  const side = (tag, lines, others) =>
    lines.map((line, index) => {
      const parts = changedPart(line.slice(indent), (paired ? others[index] : line).slice(indent));
      return el(tag, "", el("span", "sign", tag === "del" ? "- " : "+ "), el("code", "", ...parts));
    });
  return el("div", "diff", ...side("del", before, after), ...side("ins", after, before));
}

/** `line`, with the stretch that differs from `other` marked. @param {string} line @param {string} other */
function changedPart(line, other) {
  const shortest = Math.min(line.length, other.length);
  let [start, end] = [0, 0];
  while (start < shortest && line[start] === other[start]) start++;
  while (start + end < shortest && line.at(-1 - end) === other.at(-1 - end)) end++;
  const changed = line.slice(start, line.length - end);
  return [line.slice(0, start), changed && el("mark", "", changed), line.slice(line.length - end)];
}

/** @param {string} text */
async function copyText(text) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    copyBySelection(text);
  }
  return "Copied the new text.";
}

/** The clipboard API is missing on plain HTTP, as many hubs are served. @param {string} text */
function copyBySelection(text) {
  const focused = document.activeElement;
  const area = Object.assign(el("textarea", "offscreen"), { value: text });
  document.body.append(area);
  area.select();
  const copied = document.execCommand("copy");
  area.remove();
  if (focused instanceof HTMLElement) focused.focus();
  if (!copied) throw new Error("The browser did not allow copying. Select the text instead.");
}
