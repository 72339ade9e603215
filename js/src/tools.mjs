/** `tool`: record a function's calls as external effects. */

import { isGeneratorFunction } from "node:util/types";

import { describeError, GmonkError } from "./errors.mjs";
import { resultAsJson } from "./json-values.mjs";
import { recordIntent } from "./recording.mjs";
import { currentTag } from "./scope.mjs";

/**
 * In a run, store the intent before each call and its result after. Outside a run, only call.
 *
 * If the intent cannot be stored, the promise is rejected with a GmonkError and the function is not called.
 * @template {unknown[]} Args
 * @template Result
 * @param {string} name
 * @param {(...args: Args) => Result} action
 * @param {{ parameters?: readonly string[] }} [options]
 *   The names to record its arguments under. By default the fields of the first argument are recorded.
 * @returns {(...args: Args) => Promise<Awaited<Result>>}
 */
export function tool(name, action, { parameters } = {}) {
  if (typeof name !== "string" || !name || typeof action !== "function") {
    throw new GmonkError('A tool needs a name and a function, as in tool("billing.charge", charge).');
  }
  if (isGeneratorFunction(action)) {
    throw new GmonkError(`Tool ${name} is a generator, so it has no result to record. Make it return one.`);
  }
  if (parameters !== undefined && !Array.isArray(parameters)) {
    throw new GmonkError(`The parameters of tool ${name} must be a list of names, such as ["customer", "amount"].`);
  }

  /** @type {(this: unknown, ...args: Args) => Promise<any>} */
  return async function (...args) {
    const tag = currentTag();
    if (!tag) return action.apply(this, args);
    const finish = await recordIntent(tag, name, namedArguments(args, parameters));
    let result;
    try {
      result = await action.apply(this, args);
    } catch (error) {
      await finish(null, describeError(error));
      throw error;
    }
    await finish(result, null);
    return result;
  };
}

/**
 * Secrets are masked by their names, so an argument that has no name is not recorded.
 * @param {unknown[]} args
 * @param {readonly string[] | undefined} parameters
 */
function namedArguments(args, parameters) {
  if (parameters) return Object.fromEntries(parameters.map((name, index) => [name, args[index]]));
  const fields = resultAsJson(args[0]);
  return fields && typeof fields === "object" && !Array.isArray(fields) ? fields : {};
}
