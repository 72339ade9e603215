/** A failure that gmonk can explain. The message names the object, the finding and what to do. */
export class GmonkError extends Error {
  /** @override */
  name = "GmonkError";
}

/** The run has been stopped, so a tool was not called. */
export class StoppedError extends GmonkError {
  /** @override */
  name = "StoppedError";
}

/**
 * One text for whatever was thrown, which in JavaScript need not be an Error.
 * @param {unknown} thrown
 */
export function describeError(thrown) {
  // Node reports a host that refused on each of its addresses as one error with no message.
  const error = thrown instanceof AggregateError && !thrown.message ? thrown.errors[0] : thrown;
  if (error instanceof Error) return `${error.name}: ${error.message}`;
  // Any other field of an object might be a credential.
  if (error && typeof error === "object") return String(error.message ?? "an object that is not an Error");
  return String(error);
}

/**
 * Emit a process warning, which Node prints on standard error.
 * @param {string} message
 */
export function warn(message) {
  process.emitWarning(message, "GmonkWarning");
}
