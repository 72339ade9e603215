/** Turn a tool's arguments and result into what jsonb accepts, and carry large integers through JSON unrounded. */

import { randomUUID } from "node:crypto";

/** Marks a string that stands for a BigInt. It is random so that no data can contain it. */
const BIGINT = randomUUID();
const MARKED_BIGINT = new RegExp(`"${BIGINT}(-?\\d+)"`, "g");
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.e+-]*/gi;

/**
 * Like JSON.stringify, but a BigInt is written as a number.
 * @param {unknown} value
 * @param {(item: unknown) => void} [check] It is shown every value, and may throw.
 */
export function stringify(value, check) {
  /** @type {(this: any, key: string, item: unknown) => unknown} */
  const replace = function (key, item) {
    check?.(item);
    return typeof this[key] === "bigint" ? BIGINT + this[key] : item; // `item` may come from a BigInt.prototype.toJSON
  };
  return (JSON.stringify(value, replace) ?? "null").replace(MARKED_BIGINT, "$1");
}

/**
 * Like JSON.parse, but an integer that a Number would round becomes a BigInt.
 * @param {string} text
 */
export function parse(text) {
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${BIGINT}${token}"` : token,
  );
  return JSON.parse(marked, (_, item) =>
    typeof item === "string" && item.startsWith(BIGINT) ? BigInt(item.slice(BIGINT.length)) : item,
  );
}

/**
 * Like `asJson`, but an instance of a class gives its public fields, for a compensation to capture.
 * @param {any} result
 */
export function resultAsJson(result) {
  const isInstance = Object.prototype.toString.call(result) === "[object Object]" && !isPlain(result);
  if (!isInstance || typeof result.toJSON === "function") return asJson(result);
  return asJson(Object.fromEntries(Object.entries(result).filter(([name]) => !name.startsWith("_"))));
}

/**
 * @param {any} value
 * @param {unknown[]} within The objects that contain it.
 * @returns {unknown}
 */
export function asJson(value, within = []) {
  if (typeof value === "string") return value.replaceAll("\0", "\ufffd").toWellFormed();
  if (typeof value === "number") return Number.isFinite(value) ? value : String(value);
  if (value === null || ["undefined", "boolean", "bigint"].includes(typeof value)) return value;
  if (!within.includes(value) && !ArrayBuffer.isView(value)) {
    const convert = (/** @type {unknown} */ item) => asJson(item, [...within, value]);
    if (typeof value.toJSON === "function") return convert(value.toJSON());
    if (Array.isArray(value) || value instanceof Set) return Array.from(value, convert);
    if (value instanceof Map || isPlain(value)) {
      const fields = value instanceof Map ? [...value] : Object.entries(value);
      return Object.fromEntries(fields.map(([name, item]) => [asJson(String(name)), convert(item)]));
    }
  }
  // Not its fields: those of a client object may hold credentials where no key name would get them masked.
  return `<${value.constructor?.name ?? "Object"}>`;
}

/** @param {unknown} value */
function isPlain(value) {
  const prototype = Object.getPrototypeOf(value);
  return typeof value === "object" && (prototype === null || Object.getPrototypeOf(prototype) === null);
}
