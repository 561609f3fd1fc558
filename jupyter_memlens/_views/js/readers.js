// A saved report may come from anyone, so every field of it is forced to its type by one of these.

/** @template T @typedef {(value: unknown) => T} Reader */

/** @param {unknown} value @returns {Record<string, unknown>} */
export const record = (value) => (value && typeof value === "object" ? { ...value } : {});
/** @type {Reader<string>} */
export const text = (value) => (typeof value === "string" ? value : "");
/** @type {Reader<number>} */
export const number = (value) => (typeof value === "number" && Math.abs(value) < 1e100 ? value : 0);
/** @type {Reader<boolean>} */
export const flag = (value) => value === true;
/** @template T @param {Reader<T>} read @returns {Reader<T | null>} */
export const maybe = (read) => (value) => (value === null || value === undefined ? null : read(value));
/** @template T @param {Reader<T>} read @returns {Reader<T[]>} */
export const list = (read) => (value) => (Array.isArray(value) ? value.map(read) : []);

/**
 * @template {Record<string, Reader<unknown>>} S
 * @param {S} readers @returns {Reader<{ [K in keyof S]: ReturnType<S[K]> }>}
 */
export const shape = (readers) => (value) => {
  const fields = record(value);
  const entries = Object.entries(readers).map(([key, read]) => [key, read(fields[key])]);
  return /** @type {{ [K in keyof S]: ReturnType<S[K]> }} */ (Object.fromEntries(entries));
};
