// An edit as a diff, with its buttons.

import { button, el, outcome, prose } from "./dom.js";
import { sharedIndent, wholeLines } from "./format.js";
import { pathOf, placeLink, placeName } from "./places.js";

/** @import { Fix } from "./layout.js" */
/** @import { Context } from "./places.js" */

/**
 * Its place and its text are drawn from the edit itself, so that Apply changes nothing that this does not show.
 * @param {Fix} fix @param {Context} context
 */
export function editView(fix, context) {
  const done = outcome();
  const { applyFix } = context.host;
  const copy = button("button", () => done.attempt(() => copyText(fix.new)), "Copy");
  const apply = applyFix && button("button primary", () => done.attempt(() => applyFix(fix, context.run)), "Apply fix");
  const path = pathOf(fix, context);
  const name = placeName(path.endsWith(fix.file) ? fix : { ...fix, file: path }, context);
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
