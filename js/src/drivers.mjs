/** `attach` picks the hook by the target's shape, so that no driver is imported. */

import { GmonkError } from "./errors.mjs";
import { attachClient, attachPool } from "./pg-hook.mjs";
import { attachPostgres } from "./postgres-hook.mjs";
import { attachPrisma } from "./prisma-hook.mjs";

/**
 * Make a pg client or pool, a postgres.js instance, or a Drizzle or Prisma client on one of those, tag its
 * transactions while in a run. Attaching twice does no harm, and outside a run nothing extra is sent.
 * @template {object} Target
 * @param {Target} target
 * @returns {Target} The target itself.
 */
export function attach(target) {
  const driver = /** @type {any} */ (target);
  if (typeof driver === "function" && driver.unsafe && driver.reserve) attachPostgres(driver);
  else if (typeof driver?.connection?.parse === "function") attachClient(driver);
  else if (typeof driver?.newClient === "function" && driver.Client.prototype.getStartupConf) attachPool(driver);
  else if (driver?._requestHandler) attachPrisma(driver);
  else if (driver?.$client) attach(driver.$client);
  else {
    throw new GmonkError(
      `gmonk cannot attach this ${driver?.constructor?.name ?? String(driver)}. Give it a Client or Pool of pg ` +
        "(not pg-native), what postgres() returned, or a Drizzle or Prisma client on one of those.",
    );
  }
  return target;
}
