/** DATABASE_URL is that of a PgBouncer in transaction mode, whose clients all share one server connection. */

import { it } from "node:test";

import pg from "pg";
import postgres4 from "postgres";
import postgres3 from "postgres3";

import { attach, run } from "../src/index.mjs";
import { assertKeptApart, INSERT, insert, url } from "./witness.mjs";

it("keeps apart the callers of pg", (t) => {
  const pool = attach(new pg.Pool({ connectionString: url, max: 4 }));
  t.after(() => pool.end());
  return assertKeptApart(run, (n) => (n % 3 ? pool.query(INSERT, [n]) : pool.query(insert(n))));
});

for (const [version, postgres] of Object.entries({ 3: postgres3, 4: postgres4 })) {
  it(`keeps apart the callers of postgres.js ${version}`, (t) => {
    // Version 3's pipelining can hang behind PgBouncer 1.18, attached or not.
    const sql = attach(postgres(url, { max: 4, prepare: false, max_pipeline: version === "3" ? 0 : 100 }));
    t.after(() => sql.end());
    return assertKeptApart(run, (n) => (n % 3 ? sql.unsafe(INSERT, [n]) : sql.unsafe(insert(n))));
  });
}
