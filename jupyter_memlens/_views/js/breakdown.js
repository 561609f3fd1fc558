// A total and its parts: a stacked bar to drill into, over a table whose rows open.

import { button, el, prose, set } from "./dom.js";
import { bytes } from "./format.js";

/** @typedef {{ name: string, size: number, detail: string, is_remainder: boolean, parts: Segment[] }} Segment */
/** @typedef {{ title: string, parts: Segment[], limit: number | null, limit_name: string, remarks: string[] }} Breakdown */

const HUES = 8;
const PAGE = 15;
const NEAR = 0.25; // of the limit; against a farther one, the bar would be too short to read
const LABELLED = 0.07; // the share of the bar from which a segment has room for its name

/** @param {Segment[]} parts */
const sum = (parts) => parts.reduce((total, part) => total + Math.max(part.size, 0), 0);
/** @param {number} share */
const percent = (share) => `${100 * share}%`;

/** @param {Breakdown} breakdown */
export function breakdownView(breakdown) {
  const element = set(el("div", "breakdown"), { role: "group", "aria-label": breakdown.title });

  /** @param {Segment[]} trail the parts that have been drilled into, outermost first */
  function draw(trail) {
    const parts = trail.at(-1)?.parts ?? breakdown.parts;
    const total = Math.max(sum(parts), trail.at(-1)?.size ?? 0);
    const limit = trail.length > 0 ? null : breakdown.limit;
    const hadFocus = element.contains(document.activeElement);
    const crumbs = breadcrumbs(breakdown.title, trail, draw);
    const scale = `${bytes(total)}${limit ? `, with ${bytes(limit)} ${breakdown.limit_name}` : ""}`;
    element.replaceChildren(
      el("div", "breakdown-head", crumbs, el("span", "number", scale)),
      stackedBar(parts, total, limit && total >= NEAR * limit ? limit : null, (part) => draw([...trail, part])),
      rows(parts, total, 0),
      ...(trail.length > 0 ? [] : breakdown.remarks.map((text) => el("div", "breakdown-remark", prose(text)))),
    );
    if (hadFocus) crumbs.focus({ preventScroll: true });
  }
  draw([]);
  return element;
}

/** @param {string} title @param {Segment[]} trail @param {(trail: Segment[]) => void} draw */
function breadcrumbs(title, trail, draw) {
  const names = [title, ...trail.map((part) => part.name)];
  const crumbs = names.flatMap((name, depth) =>
    depth < trail.length
      ? [button("link", () => draw(trail.slice(0, depth)), name), el("span", "", " › ")]
      : [el("b", "", name)],
  );
  return set(el("span", "crumbs", ...crumbs), { tabindex: "-1" });
}

/** @param {HTMLElement} element @param {Segment} part @param {number} index */
const coloured = (element, part, index) =>
  set(element, { "data-hue": part.is_remainder ? `grey-${index % 2}` : String(index % HUES) });

/** @param {Segment[]} parts @param {number} total @param {number | null} limit @param {(part: Segment) => void} open */
function stackedBar(parts, total, limit, open) {
  const whole = Math.max(total, limit ?? 0, 1);
  const segments = parts.map((part, index) => {
    const share = Math.max(part.size, 0) / whole;
    const label = share >= LABELLED && part.name;
    const segment = part.parts.length > 0 ? button("segment", () => open(part), label) : el("span", "segment", label);
    const description = `${part.name}: ${bytes(part.size)}`;
    segment.style.width = percent(share);
    return set(coloured(segment, part, index), { title: description, "aria-label": description });
  });
  const bar = el("div", "stack", ...segments);
  if (limit) {
    const mark = set(el("span", "limit"), { title: `The limit: ${bytes(limit)}` });
    mark.style.left = percent(limit / whole);
    bar.append(mark);
  }
  return bar;
}

/** @param {Segment[]} parts @param {number} total @param {number} depth @returns {HTMLElement} */
function rows(parts, total, depth) {
  const list = el("ul", "parts", ...parts.map((part, index) => row(part, index, total, depth)));
  const folded = [...list.children].filter((_, index) => index >= PAGE && !parts[index].is_remainder);
  if (folded.length < 2) return list;
  const more = el("li", "part-more");
  more.append(button("link", () => more.replaceWith(...folded), `Show ${folded.length} more`));
  more.style.setProperty("--ml-depth", String(depth));
  folded[0].before(more);
  folded.forEach((item) => item.remove());
  return list;
}

/** @param {Segment} part @param {number} index @param {number} total @param {number} depth */
function row(part, index, total, depth) {
  const share = total > 0 ? Math.max(part.size, 0) / total : 0;
  const name = el(part.is_remainder ? "span" : "code", "", part.name);
  const cells = [
    depth === 0 && coloured(el("span", "swatch"), part, index),
    el("span", "part-name", name, " ", el("span", "muted", prose(part.detail))),
    el("b", "number", bytes(part.size)),
    el("span", "number muted share", part.size >= 0 && `${Math.round(100 * share)}%`),
  ];
  const line = part.parts.length > 0 ? button("part", toggle, ...cells) : el("div", "part", ...cells);
  if (part.parts.length > 0) line.setAttribute("aria-expanded", "false");
  line.style.setProperty("--ml-depth", String(depth));
  const item = el("li", "", line);

  function toggle() {
    const opening = item.children.length === 1;
    line.setAttribute("aria-expanded", String(opening));
    if (opening) item.append(rows(part.parts, total, depth + 1));
    else item.lastChild?.remove();
  }
  return item;
}
