// Every path that keeps an object alive, with the reason for each hop, and the statements that let it go.

import { el, prose } from "./dom.js";
import { facts } from "./finding.js";

/** @import { Fact } from "./finding.js" */
/** @typedef {{ size: string, hops: { step: string, type: string, reason: string }[] }} Keeper */

/** @param {Keeper[]} keepers @param {string[]} statements */
export function keepersView(keepers, statements) {
  /** @type {Fact[]} */
  const paths = keepers.map((keeper) => [keeper.size, el("ol", "hops", ...keeper.hops.map(hopView))]);
  const code = statements.length > 0 && el("div", "source statements", el("code", "", statements.join("\n")));
  return facts([...paths, ["To free it", code]]);
}

/** @param {Keeper["hops"][0]} hop @param {number} index */
const hopView = ({ step, type, reason }, index) =>
  el("li", "", el("span", "", el("code", index ? "" : "holder", step), " ", el("span", "muted", type)), prose(reason));
