/** Module hooks that resolve "@gmonk/sdk" to the copy in the Python package, where the user's project has none. */

const BUNDLED = { url: new URL("../index.mjs", import.meta.url).href, shortCircuit: true };

/**
 * @param {string} specifier
 * @param {any} error
 */
function bundledOrThrow(specifier, error) {
  if (specifier === "@gmonk/sdk" && /MODULE_NOT_FOUND$/.test(error.code)) return BUNDLED;
  throw error;
}

/**
 * For module.register, which is all that Node.js 20 has.
 * @type {import("node:module").ResolveHook}
 */
export async function resolve(specifier, context, next) {
  try {
    return await next(specifier, context);
  } catch (error) {
    return bundledOrThrow(specifier, error);
  }
}

/**
 * For module.registerHooks, which replaces it.
 * @type {import("node:module").ResolveHookSync}
 */
export function resolveSync(specifier, context, next) {
  try {
    return next(specifier, context);
  } catch (error) {
    return bundledOrThrow(specifier, error);
  }
}
