/**
 * Keep each of Prisma's requests in its caller's run.
 *
 * Prisma collects the requests that transactions make in one tick, and then starts them all from the first one's
 * context. With only the pool attached, an application's transaction could so land in an agent's run.
 */

import { GmonkError } from "./errors.mjs";
import { attachPool } from "./pg-hook.mjs";
import { bindTag, currentTag } from "./scope.mjs";

/** @typedef {{ transaction?: { kind: string } }} PrismaRequest */

const ATTACHED = Symbol.for("gmonk.attached");

/** @param {any} prisma */
export function attachPrisma(prisma) {
  const pool = prisma._engineConfig.adapter?.externalPool;
  if (!pool || prisma._engine.name !== "ClientEngine") {
    throw new GmonkError(
      "gmonk cannot attach this Prisma client. Give it the adapter `new PrismaPg(pool)` with a Pool of pg, and in " +
        'Prisma 6 generate it with engineType = "client". Otherwise start the program with `gmonk exec`.',
    );
  }
  attachPool(pool);

  const loader = prisma._requestHandler.dataloader;
  if (loader[ATTACHED]) return;
  loader[ATTACHED] = true;
  /** @type {WeakMap<PrismaRequest, import("./scope.mjs").Tag | undefined>} */
  const tags = new WeakMap();
  const { batchBy, singleLoader, batchLoader } = loader.options;
  Object.assign(loader.options, {
    /** @param {PrismaRequest} request */
    batchBy(request) {
      const tag = currentTag();
      tags.set(request, tag);
      const batch = batchBy(request);
      // The requests of $transaction([...]) have to stay together.
      return batch && tag && request.transaction?.kind !== "batch" ? `${batch} ${tag.stepNumber} ${tag.runId}` : batch;
    },
    /** @param {PrismaRequest} request */
    singleLoader: (request) => bindTag(tags.get(request), singleLoader)(request),
    /** @param {[PrismaRequest]} requests */
    batchLoader: (requests) => bindTag(tags.get(requests[0]), batchLoader)(requests),
  });
}
