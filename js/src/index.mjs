/** Undo for AI agents that write to PostgreSQL. This is the API for agents and for GMONK_CONFIG files. */

export { attach } from "./drivers.mjs";
export { GmonkError, StoppedError } from "./errors.mjs";
export { registerCompensation, registerCompensationExecutor } from "./registry.mjs";
export { currentRun, run, step } from "./scope.mjs";
export { tool } from "./tools.mjs";

/** @typedef {import("./registry.mjs").Call} Call */
/** @typedef {import("./registry.mjs").Compensation} Compensation */
/** @typedef {import("./registry.mjs").Executor} Executor */
/** @typedef {import("./registry.mjs").Outcome} Outcome */
