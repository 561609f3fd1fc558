// A table that sorts and filters, and whose rows open.

import { button, el, set } from "./dom.js";
import { spanView } from "./facts.js";
import { count } from "./format.js";

/** @import { Child } from "./dom.js" */
/** @import { Table } from "./layout.js" */
/** @typedef {Table["columns"][0]} Column */
/** @typedef {Table["rows"][0]} Row */

const PAGE = 25;

/** @param {Table} table @param {(row: Row) => Child} explain @param {boolean} filtered */
export function tableView({ name, columns, rows: allRows }, explain, filtered) {
  const items = allRows.filter(({ cells }) => cells.length === columns.length);
  /** @type {Map<Row, HTMLElement>} */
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
    const { is_number } = columns[index];
    const before = headers[index].getAttribute("aria-sort");
    const descending = before ? before === "ascending" : is_number;
    headers.forEach((header) => header.removeAttribute("aria-sort"));
    headers[index].setAttribute("aria-sort", descending ? "descending" : "ascending");
    const sign = descending ? -1 : 1;
    ordered = [...items].sort((one, other) => {
      const [a, b] = [one.cells[index], other.cells[index]];
      return sign * (is_number ? a.size - b.size : a.text.localeCompare(b.text));
    });
    draw();
  }

  function draw() {
    const wanted = filter.value.trim().toLowerCase();
    const matches = ordered.filter((item) => searchable(item).some(({ text }) => text.toLowerCase().includes(wanted)));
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

/** Its cells, and the sentence that it opens with. @param {Row} row */
const searchable = ({ cells, facts }) => [...cells, ...(facts[0]?.rows.flat() ?? [])];

/** @param {Column} column */
const classesOf = ({ is_number, needs }) => `${is_number ? "number" : ""} ${needs ? `needs-${needs}` : ""}`;

/** The columns for which the view may have no room, and in full. @param {Row} item @param {Column[]} columns */
function leftOut({ cells }, columns) {
  const pairs = columns.map(
    ({ name, needs }, index) => needs && el("span", "", el("span", "muted", `${name} `), cells[index].text),
  );
  return el("div", "left-out", ...pairs);
}

/** @param {Row} item @param {Column[]} columns @param {(item: Row) => Child} explain */
function openableRow(item, columns, explain) {
  const [first, ...rest] = item.cells.map(spanView);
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
