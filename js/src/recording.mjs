/**
 * Store an effect's intent and result, each in a transaction of its own.
 *
 * They do not use the caller's connection, which may be in a transaction, nor its pool, which may have none to spare.
 */

import { describeError, GmonkError, StoppedError, warn } from "./errors.mjs";
import { asJson, resultAsJson, stringify } from "./json-values.mjs";
import { poolFor } from "./recording-pool.mjs";
import { setLocal } from "./tagging.mjs";

/** @typedef {import("./scope.mjs").Tag} Tag */

/** The SQLSTATE of every refusal of a stopped run. */
const STOPPED = "55G01";

/**
 * @param {Tag} tag
 * @param {string} tool
 * @param {unknown} args
 * @returns {Promise<(result: unknown, error: string | null) => Promise<void>>} The function that stores the outcome.
 */
export async function recordIntent(tag, tool, args) {
  const begin = "SELECT gmonk.begin_effect($1, $2::text::jsonb) AS answer";
  const token = await store(tag, begin, [tool, stringify(asJson(args))]).catch((cause) => {
    if (cause.code === STOPPED) {
      throw new StoppedError(`${tool} was not called: ${cause.message}. ${cause.hint}`, { cause });
    }
    const advice = "Check that GMONK_DSN, or run({ dsn }), names a database on which `gmonk install` was run.";
    const finding = describeError(cause).replace(/^\w+: /, "");
    throw new GmonkError(`${tool} was not called, because its intent could not be stored: ${finding}. ${advice}`, {
      cause,
    });
  });

  return async (result, error) => {
    try {
      const values = [token, stringify(resultAsJson(result)), asJson(error)];
      await store(tag, "SELECT gmonk.finish_effect($1, $2::text::jsonb, $3) AS answer", values);
    } catch (problem) {
      // The call has been made. Throwing now would hide its result and invite a second one.
      const finding = describeError(problem);
      warn(`The result of ${tool} was not stored, so run ${tag.runId} shows its outcome as unknown: ${finding}`);
    }
  };
}

/**
 * @param {Tag} tag
 * @param {string} query
 * @param {unknown[]} values
 */
async function store(tag, query, values) {
  const begin = `BEGIN READ WRITE;SET LOCAL synchronous_commit TO on;${setLocal(tag)}`;
  const [row] = await poolFor(tag.dsn ?? process.env.GMONK_DSN ?? "").transaction(begin, query, values);
  return row?.answer;
}
