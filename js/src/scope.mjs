/** The run and step that the calling code is in. */

import { AsyncLocalStorage } from "node:async_hooks";
import { randomBytes } from "node:crypto";
import { inspect } from "node:util";

import { GmonkError } from "./errors.mjs";

const MAX_RUN_ID = 200;

/**
 * @typedef {object} Tag
 * @property {string} runId
 * @property {string} [label]
 * @property {readonly string[]} [dependsOn]
 * @property {string} [stepNumber] Tells apart two steps with one label.
 * @property {string} [dsn]
 */

/**
 * What a function returned, with a lazy query replaced by the promise of its result.
 * @template T
 * @typedef {T extends PromiseLike<unknown> ? Promise<Awaited<T>> : T} Started
 */

/**
 * It is global because a bundler may put several copies of this package into one process.
 * @type {AsyncLocalStorage<Tag | undefined>}
 */
const storage = (/** @type {any} */ (globalThis)[Symbol.for("gmonk.scope")] ??= new AsyncLocalStorage());

/** @returns {Tag | undefined} */
export function currentTag() {
  const inherited = () => (process.env.GMONK_RUN_ID ? { runId: process.env.GMONK_RUN_ID } : undefined);
  return storage.getStore() ?? inherited();
}

/** The id of the run that the caller is in. */
export function currentRun() {
  return currentTag()?.runId;
}

/**
 * Make a function run under `tag`, whoever calls it. A driver calls back from its socket, which is in the run of
 * whoever happened to open it.
 * @template {(...args: any[]) => any} F
 * @param {Tag | undefined} tag
 * @param {F} callback
 * @returns {F}
 */
export function bindTag(tag, callback) {
  /** @type {(this: unknown, ...args: unknown[]) => unknown} */
  const bound = function (...args) {
    return storage.run(tag, () => callback.apply(this, args));
  };
  return /** @type {F} */ (bound);
}

/**
 * @template T
 * @overload
 * @param {() => T} work
 * @returns {Started<T>}
 */
/**
 * Within `work`, writes through attached drivers and calls of tools belong to this run.
 * @template T
 * @overload
 * @param {string | undefined | { id?: string, dsn?: string }} id
 *   Without an id, it is the run of an enclosing `gmonk exec`, else a new one. Tools record their calls in the
 *   database that `dsn` names, else GMONK_DSN, else the PG* variables.
 * @param {() => T} work
 * @returns {Started<T>}
 */
/**
 * @param {any} first
 * @param {() => unknown} [work]
 */
export function run(first, work) {
  if (typeof first === "function") return run(undefined, first);
  const { id, dsn, ...others } = first && typeof first === "object" ? first : { id: first, dsn: undefined };
  const [unknown] = Object.keys(others);
  if (unknown) throw new GmonkError(`A run has no option ${unknown}. It takes { id, dsn }.`);
  return enter({ runId: chooseRunId(id), dsn }, work);
}

/**
 * Start a new action, also in mid-transaction. Outside a run it only calls `work`, so code that has steps can be
 * shared with the application.
 * @template T
 * @param {string} label
 * @param {() => T} work
 * @param {{ dependsOn?: string | readonly string[] }} [options] Labels of earlier steps of this run.
 * @returns {Started<T>}
 */
export function step(label, work, { dependsOn = [] } = {}) {
  const labels = [dependsOn].flat();
  for (const name of [label, ...labels]) {
    if (!isText(name)) {
      throw new GmonkError(`${inspect(name)} cannot be the label of a step. Give a text that is not empty.`);
    }
  }
  const tag = currentTag();
  return enter(tag && { ...tag, label, dependsOn: labels, stepNumber: randomBytes(6).toString("hex") }, work);
}

/** @param {unknown} wanted */
function chooseRunId(wanted) {
  if (wanted === undefined) {
    const stamp = new Date().toISOString().slice(0, 19).replace(/[-:]/g, "").replace("T", "-");
    return process.env.GMONK_RUN_ID || `run-${stamp}-${randomBytes(4).toString("hex")}`;
  }
  if (!isText(wanted) || [...wanted].length > MAX_RUN_ID) {
    throw new GmonkError(`${inspect(wanted)} cannot be a run id. Give a text of 1 to ${MAX_RUN_ID} characters.`);
  }
  return wanted;
}

/**
 * @param {unknown} value
 * @returns {value is string}
 */
function isText(value) {
  return typeof value === "string" && value !== "" && !value.includes("\0");
}

/**
 * A query of Drizzle, Prisma or postgres.js is sent only when it is awaited. One that `work` returns would be awaited
 * outside the scope, so it is started here.
 * @param {Tag | undefined} tag
 * @param {unknown} work
 * @returns {any}
 */
function enter(tag, work) {
  if (typeof work !== "function") {
    throw new GmonkError('A run or a step takes a function as its second argument, as in run("r1", async () => {}).');
  }
  return storage.run(tag, () => {
    const result = work();
    return typeof result?.then === "function" ? new Promise((resolve, reject) => result.then(resolve, reject)) : result;
  });
}
