import assert from "node:assert/strict";
import { describe, it } from "node:test";

import { drizzle as onPg } from "drizzle-orm/node-postgres";
import { integer, pgTable } from "drizzle-orm/pg-core";
import { drizzle as onPostgres } from "drizzle-orm/postgres-js";
import pg from "pg";
import postgres4 from "postgres";
import postgres3 from "postgres3";

import { attach, run, step } from "../src/index.mjs";
import { assertKeptApart, assertSeen, url } from "./witness.mjs";

const seen = pgTable("seen", { n: integer() });

for (const [driver, connect] of Object.entries({
  pg: () => onPg(new pg.Pool({ connectionString: url, max: 2 })),
  "postgres.js 3": () => onPostgres(postgres3(url, { max: 2 })),
  "postgres.js 4": () => onPostgres(postgres4(url, { max: 2 })),
})) {
  const open = (t) => {
    const db = attach(connect());
    t.after(() => db.$client.end());
    return db;
  };

  describe(`Drizzle on ${driver}`, () => {
    it("keeps statements and transactions apart", (t) => {
      const db = open(t);
      const write = (db, n) => db.insert(seen).values({ n });
      return assertKeptApart(run, (n) => (n % 3 ? write(db, n) : db.transaction((tx) => write(tx, n))));
    });

    it("follows steps through nested transactions", async (t) => {
      const work = async (tx) => {
        await step("a", () => tx.insert(seen).values({ n: 1 }));
        await step("b", async () => {
          await assert.rejects(tx.transaction((inner) => inner.insert(seen).values({ n: 1 })));
          assert.deepEqual(await tx.insert(seen).values({ n: 2 }).returning(), [{ n: 2 }]);
        });
      };
      await run("r1", () => open(t).transaction(work, { isolationLevel: "serializable" }));
      await assertSeen({ 1: "r1 a", 2: "r1 b" }, "run || ' ' || step");
    });
  });
}
