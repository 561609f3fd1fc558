// Builds elements. Text only ever goes in as text nodes, so nothing in a report is read as markup.

import { printable } from "./format.js";

/** @typedef {Node | string | number | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag @param {string} classes each gets the prefix "ml-" @param {Child[]} children
 */
export function el(tag, classes = "", ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes.replace(/\S+/g, "ml-$&");
  for (const child of children) {
    if (child) element.append(child instanceof Node ? child : printable(String(child)));
  }
  return element;
}

/** @template {Element} E @param {E} element @param {Record<string, string>} attributes */
export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** @param {string} classes @param {() => unknown} action @param {Child[]} children */
export function button(classes, action, ...children) {
  const element = set(el("button", classes, ...children), { type: "button" });
  element.addEventListener("click", action);
  return element;
}

/** A sentence, with what it has in backticks set as code. @param {string} text */
export const prose = (text) =>
  el("span", "prose", ...text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? el("code", "", part) : part)));

/** @param {string} tone @param {string} text */
export const badge = (tone, text) => set(el("span", "badge", text), { "data-tone": tone });

/** A bar as long as `value` is of `most`, to set behind a figure. @param {number} value @param {number} most */
export function bar(value, most, classes = "") {
  const element = el("span", `bar ${classes}`);
  element.style.width = `${most > 0 ? (100 * Math.max(value, 0)) / most : 0}%`;
  return element;
}

/** @param {number[]} values */
export const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);

/** A place for an action to say how it went. */
export function outcome() {
  const element = set(el("span", "outcome"), { role: "status" });
  /** @param {() => unknown} action @returns {Promise<boolean>} whether it succeeded */
  async function attempt(action) {
    try {
      const remark = await action();
      set(element, { "data-tone": "fine" }).replaceChildren(typeof remark === "string" ? prose(remark) : "");
      return true;
    } catch (error) {
      set(element, { "data-tone": "leak" }).textContent = printable(error instanceof Error ? error.message : "Failed.");
      return false;
    }
  }
  return { element, attempt };
}

/** A part of the view that is rebuilt only when its data changes, so that updates leave focus and selection alone. */
export function region(classes = "") {
  const element = el("div", classes);
  let drawn = "";
  /** @param {unknown} data @param {() => Child[]} build */
  function draw(data, build) {
    const key = JSON.stringify(data);
    if (key !== drawn) element.replaceChildren(...el("div", "", ...build()).childNodes);
    drawn = key;
  }
  return { element, draw };
}
