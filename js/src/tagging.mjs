/**
 * What to send so that a transaction carries the caller's tag. Drivers only decide how to send it.
 *
 * Every setting is transaction-local: a session's settings would leak through a pool or PgBouncer. The Python SDK has
 * the same rules, and a test holds the two together.
 */

import { warn } from "./errors.mjs";

/** @typedef {import("./scope.mjs").Tag} Tag */

const SETTINGS = ["run_id", "step", "depends_on", "step_number"];
export const SET_LOCAL_RESULTS = SETTINGS.length;

/** White space and comments, written so that there is only one way to match them. */
const START = String.raw`(?:\s|--[^\n]*(?![^\n])|/\*(?:[^*]|\*(?!/))*\*/)*`;
const STANDS_ALONE = startsWith(
  "begin|start|commit|end|rollback|abort|set|reset|show|discard|vacuum|reindex|cluster" +
    String.raw`|(?:create|drop|alter)\s+(?:database|tablespace|subscription|system)` +
    String.raw`|(?:create|drop)\s+(?:unique\s+)?index\s+concurrently|alter\s+table\b.*\bdetach\b.*\bconcurrently`,
);
const DROPS_SETTINGS = hasStatement("rollback|abort|commit|end|reset");
const OUTLIVES_TRANSACTION = /(?:^|;)\s*(?:commit|rollback)\s*;\s*\w/i;

/**
 * A pattern for a query whose first statement begins with one of these words.
 * @param {string} words
 */
export function startsWith(words) {
  return new RegExp(`^${START}(?:${words})\\b`, "is");
}

/**
 * A pattern for a query in which any statement may begin with one of these words.
 * @param {string} words
 */
export function hasStatement(words) {
  return new RegExp(`(?:^|;)${START}(?:${words})\\b`, "is");
}

/**
 * Whether it may hold several statements. A semicolon in a literal only costs the cheaper path.
 * @param {string} query
 */
export function isScript(query) {
  return /;\s*[^;\s]/.test(query);
}

/**
 * Whether it writes no row, and would fail or change its meaning in a transaction opened for it.
 * @param {string} query
 */
export function standsAlone(query) {
  return !isScript(query) && STANDS_ALONE.test(query);
}

/**
 * For the simple protocol. Unlike a SELECT it takes no snapshot, so SET TRANSACTION may still follow.
 * Such as: SET LOCAL gmonk.run_id TO 'r1';SET LOCAL gmonk.step TO '';...
 * @param {Tag | undefined} tag
 */
export function setLocal(tag) {
  const values = valuesOf(tag).map((value) => (value === null ? "DEFAULT" : literal(value)));
  return SETTINGS.map((name, index) => `SET LOCAL gmonk.${name} TO ${values[index]};`).join("");
}

/** For the extended protocol, which takes one statement at a time. Its parameters are `valuesOf(tag)`. */
export const SET_CONFIG =
  "SELECT " + SETTINGS.map((name, index) => `pg_catalog.set_config('gmonk.${name}', $${index + 1}, true)`).join(", ");

/** @param {Tag | undefined} tag */
export function valuesOf(tag) {
  if (!tag) return SETTINGS.map(() => null);
  const labels = (tag.dependsOn ?? []).map((label) => `"${label.replace(/["\\]/g, "\\$&")}"`);
  return [tag.runId, tag.label ?? "", `{${labels}}`, tag.stepNumber ?? ""];
}

/** @param {string} text */
function literal(text) {
  return `${text.includes("\\") ? "E" : ""}'${text.replace(/['\\]/g, "$&$&")}'`;
}

/**
 * The server counts an error's position from the start of what was sent, and the caller from the start of their query.
 * @param {{ position?: string }} error
 * @param {string} prefix
 */
export function correctPosition(error, prefix) {
  const position = Number(error?.position) - [...prefix].length;
  if (position > 0) error.position = String(position);
}

/** Remembers which tag a connection's open transaction carries, so that it is sent once. */
export class SentTag {
  /** @type {Tag | undefined} */
  #tag;
  #everTagged = false;
  #inDoubt = false;

  /** @param {Tag | undefined} tag */
  lacks(tag) {
    return this.#inDoubt || tag?.runId !== this.#tag?.runId || tag?.stepNumber !== this.#tag?.stepNumber;
  }

  /** @param {Tag | undefined} tag */
  carries(tag) {
    this.#tag = tag;
    this.#everTagged = true;
    this.#inDoubt = false;
  }

  /** Rolling back to a savepoint, or chaining a new transaction, takes local settings with it. */
  mayBeLost() {
    this.#inDoubt = this.#everTagged;
  }

  /** @param {string} query */
  ran(query) {
    if (!this.#everTagged || !DROPS_SETTINGS.test(query)) return;
    this.mayBeLost();
    if (this.#tag && OUTLIVES_TRANSACTION.test(query)) {
      warn(
        `Run ${this.#tag.runId} sent statements after a COMMIT or ROLLBACK in one string. They are not tagged: ` +
          "send them separately, and claim these with `gmonk adopt`.",
      );
    }
  }
}
