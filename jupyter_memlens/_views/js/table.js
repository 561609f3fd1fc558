// A table that sorts and filters, and whose rows open.

import { button, el, set } from "./dom.js";
import { count } from "./format.js";

/** @import { Child } from "./dom.js" */
/**
 * @template T
 * @typedef {object} Column
 * @property {string} name
 * @property {(item: T) => string} text what the filter reads, and the cell shows unless it has `draw`
 * @property {(item: T) => number} [size] makes it a column of numbers, sorted by this
 * @property {(item: T) => Child} [draw]
 * @property {"narrow" | "medium" | "wide"} [needs] in a view of less width it moves into the opened row
 */

const PAGE = 25;

/**
 * @template T
 * @param {string} name
 * @param {T[]} items
 * @param {Column<T>[]} columns
 * @param {(item: T) => Child} explain
 */
export function table(name, items, columns, explain, filtered = items.length > 1) {
  /** @type {Map<T, HTMLElement>} */
  const drawn = new Map();
  let ordered = items;
  let limit = PAGE;
  const filter = set(el("input", "filter"), { type: "search", placeholder: "Filter", "aria-label": `Filter ${name}` });
  const tally = set(el("span", "muted"), { role: "status" });
  const more = button("button", () => ((limit *= 4), draw()), "Show more");
  const headers = columns.map((column, index) =>
    set(
      el(
        "th",
        classesOf(column),
        button("sort", () => sort(index), column.name),
      ),
      { scope: "col" },
    ),
  );
  const grid = set(el("table", "grid", el("thead", "", el("tr", "", ...headers))), { "aria-label": name });

  /** @param {number} index */
  function sort(index) {
    const { size, text } = columns[index];
    const before = headers[index].getAttribute("aria-sort");
    const descending = before ? before === "ascending" : Boolean(size);
    headers.forEach((header) => header.removeAttribute("aria-sort"));
    headers[index].setAttribute("aria-sort", descending ? "descending" : "ascending");
    const sign = descending ? -1 : 1;
    ordered = [...items].sort((a, b) => sign * (size ? size(a) - size(b) : text(a).localeCompare(text(b))));
    draw();
  }

  function draw() {
    const wanted = filter.value.trim().toLowerCase();
    const matches = ordered.filter((item) => columns.some(({ text }) => text(item).toLowerCase().includes(wanted)));
    const rows = matches.slice(0, limit).map((item) => {
      const row = drawn.get(item) ?? openableRow(item, columns, explain);
      drawn.set(item, row);
      return row;
    });
    grid.replaceChildren(grid.children[0], ...rows);
    more.hidden = matches.length <= limit;
    tally.textContent = rows.length < items.length ? `${count(rows.length)} of ${count(items.length)} shown` : "";
  }

  filter.addEventListener("input", draw);
  draw();
  return el("div", "", filtered && el("div", "tools", filter, tally), el("div", "scroll", grid), more);
}

/** @template T @param {Column<T>} column */
const classesOf = ({ size, needs }) => `${size ? "number" : ""} ${needs ? `needs-${needs}` : ""}`;

/** The columns for which the view may have no room, and in full. @template T @param {T} item @param {Column<T>[]} columns */
function leftOut(item, columns) {
  const optional = columns.filter((column) => column.needs);
  const pairs = optional.map(({ name, text }) => el("span", "", el("span", "muted", `${name} `), text(item)));
  return el("div", "left-out", ...pairs);
}

/** @template T @param {T} item @param {Column<T>[]} columns @param {(item: T) => Child} explain */
function openableRow(item, columns, explain) {
  const [first, ...rest] = columns.map(({ draw, text }) => (draw ?? text)(item));
  const opener = set(el("button", "opener", first), { type: "button", "aria-expanded": "false" });
  const cells = rest.map((content, index) => el("td", classesOf(columns[index + 1]), el("div", "value", content)));
  const row = el("tr", "row", el("td", "", opener), ...cells);
  const group = el("tbody", "", row);
  row.addEventListener("click", () => {
    const opening = group.children.length === 1;
    opener.setAttribute("aria-expanded", String(opening));
    if (!opening) group.lastChild?.remove();
    else
      group.append(
        el(
          "tr",
          "",
          set(el("td", "opened", leftOut(item, columns), explain(item)), { colspan: String(columns.length) }),
        ),
      );
  });
  return group;
}
