/**
 * The program that the gmonk command starts to run a JavaScript GMONK_CONFIG: `node host.mjs FILE DESCRIPTOR`.
 *
 * It loads the file and reports what was registered. Then it calls one function for each line that it is sent, and
 * answers with a line of {"value": ...} or {"error": "..."}. The lines go over a socket of their own, so the user's
 * code may print what it likes. The other end is gmonk/effects/node_process.py.
 */

import { spawnSync } from "node:child_process";
import { realpathSync } from "node:fs";
import module from "node:module";
import { Socket } from "node:net";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

import { describeError, GmonkError } from "../errors.mjs";
import { asJson, parse, resultAsJson, stringify } from "../json-values.mjs";
import { registered } from "../registry.mjs";
import { resolveSync } from "./resolve.mjs";

const [file = "", descriptor] = process.argv.slice(2);
const fileUrl = pathToFileURL(realpathSync(file)).href;
const socket = new Socket({ fd: Number(descriptor) });
// The user's code may keep timers and connections open, which must not keep this process alive without gmonk.
socket.on("end", () => process.exit()).on("error", () => process.exit(1));

const REQUESTS = {
  async load() {
    if (module.registerHooks) module.registerHooks({ resolve: resolveSync });
    else if (module.register) module.register("./resolve.mjs", import.meta.url);
    else throw new GmonkError(`it needs Node.js 20.6 or later, and this is ${process.version}`);
    await import(fileUrl);
    return JSON.stringify(registered, (_, item) => (typeof item === "function" ? { function: true } : item));
  },

  /** @param {{ tool: string, argument: Record<string, unknown> }} request */
  async compensate({ tool, argument }) {
    const call = await registered.compensations.findLast((each) => each.tool === tool)?.compensate(strictly(argument));
    return stringify(call, requireExact);
  },

  /** @param {{ tool: string, argument: import("../registry.mjs").Call }} request */
  async execute({ tool, argument }) {
    const outcome = await registered.executors.findLast((each) => each.tool === tool)?.executor(argument);
    // A Response of fetch has an `ok` too, but says nothing of what its body reports.
    const isOutcome = typeof outcome === "object" && outcome && !(Symbol.toStringTag in outcome);
    return stringify(isOutcome && { ok: outcome.ok, detail: asJson(outcome.detail), result: resultOf(outcome) });
  },
};

createInterface({ input: socket }).on("line", async (line) => {
  try {
    /** @type {{ request: keyof REQUESTS, tool: string, argument: any }} */
    const message = parse(line);
    socket.write(`{"value":${await REQUESTS[message.request](message)}}\n`);
  } catch (error) {
    const finding = error instanceof GmonkError ? error.message : describeError(error);
    socket.write(`${JSON.stringify({ error: asJson(finding), line: lineOf(error) })}\n`);
  }
});

/**
 * Reading a field that was not captured throws. Otherwise a misspelt name would quietly put "undefined" into a refund.
 * @param {Record<string, unknown>} captured
 */
function strictly(captured) {
  return new Proxy(captured, {
    get(fields, name) {
      if (typeof name === "symbol" || name in fields || name === "toJSON") return Reflect.get(fields, name);
      throw new GmonkError(`"${name}" is not captured. Add it to capturesFromResult or capturesFromArgs`);
    },
  });
}

/**
 * JSON would turn these values into something else without a word.
 * @param {unknown} item
 */
function requireExact(item) {
  if (typeof item === "number" && !(Math.abs(item) <= Number.MAX_SAFE_INTEGER)) {
    throw new GmonkError(`its call has ${item}, which is not a number that JavaScript holds exactly. Use a BigInt`);
  }
  if (typeof item === "function" || item instanceof Map || item instanceof Set || item instanceof Promise) {
    throw new GmonkError(`its call has a ${item.constructor.name}, which JSON cannot hold`);
  }
}

/**
 * The call has been made, so a result that cannot be read must not turn it into a failure.
 * @param {import("../registry.mjs").Outcome} outcome
 */
function resultOf(outcome) {
  try {
    return resultAsJson(outcome.result);
  } catch (error) {
    return `<${describeError(error)}>`;
  }
}

/**
 * The line of the user's file at which an error arose, if it is known.
 * @param {unknown} error
 */
function lineOf(error) {
  const lineIn = (text = "") => Number(/^:(\d+)/.exec(text.split(fileUrl)[1] ?? text.split(file)[1] ?? "")?.[1]);
  const line = error instanceof Error && lineIn(error.stack);
  if (line || !(error instanceof SyntaxError)) return line || undefined;
  // The error from import() does not say where a module failed to parse.
  return lineIn(spawnSync(process.execPath, ["--check", file], { encoding: "utf8" }).stderr) || undefined;
}
