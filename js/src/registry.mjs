/** What a GMONK_CONFIG file calls. Declarations are only collected here: the gmonk command checks and applies them. */

/**
 * The call that reverses an effect.
 * @typedef {object} Call
 * @property {string} tool
 * @property {Record<string, any>} args
 * @property {string} idempotencyKey The same on every retry, and different for every effect.
 */

/**
 * An executor's answer. `detail` and `result` go to the audit log.
 * @typedef {{ ok: boolean, detail?: string, result?: unknown }} Outcome
 */

/** @typedef {(call: Call) => Outcome | PromiseLike<Outcome>} Executor */

/**
 * @typedef {object} Compensation
 * @property {string} tool The recorded tool.
 * @property {readonly string[]} [capturesFromResult]
 * @property {readonly string[]} [capturesFromArgs]
 * @property {(captured: Record<string, any>) => Pick<Call, "tool"> & Partial<Call>} compensate
 *   It runs in previews too, so it only builds the call. Leave out the key to have one generated.
 */

/** @typedef {{ tool: string, executor: Executor, timeout?: number }} ExecutorDeclaration */

/**
 * It is global because the file may import another copy of this package than the one that gmonk reads it with.
 * @type {{ compensations: Compensation[], executors: ExecutorDeclaration[] }}
 */
export const registered = (/** @type {any} */ (globalThis)[Symbol.for("gmonk.registered")] ??= {
  compensations: [],
  executors: [],
});

/**
 * Declare how a call of a tool is reversed.
 * @param {Compensation} compensation
 */
export function registerCompensation(compensation) {
  registered.compensations.push(compensation);
}

/**
 * Name the function that makes calls of `tool`. It must honour the idempotency key.
 * @param {string} tool
 * @param {Executor} executor
 * @param {{ timeout?: number }} [options] The seconds after which a call is stopped and counts as failed.
 */
export function registerCompensationExecutor(tool, executor, options) {
  registered.executors.push({ ...options, tool, executor });
}
