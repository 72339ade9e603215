import assert from "node:assert/strict";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { describe, it } from "node:test";

import postgres4 from "postgres";
import postgres3 from "postgres3";

import { attach, currentRun, run, step } from "../src/index.mjs";
import { itTagsOneConnection } from "./sessions.mjs";
import { assertKeptApart, assertSeen, INSERT, insert, url } from "./witness.mjs";

for (const [version, postgres] of Object.entries({ 3: postgres3, 4: postgres4 })) {
  const open = (t, options) => {
    const sql = postgres(url, { max: 2, ...options });
    attach(attach(sql));
    t.after(() => sql.end({ timeout: 1 }));
    return sql;
  };

  describe(`postgres.js ${version} with one connection`, () =>
    itTagsOneConnection((t) => {
      const sql = open(t, { max: 1 });
      return (text, values = []) => sql.unsafe(text, values);
    }));

  describe(`postgres.js ${version} on a reserved connection`, () =>
    itTagsOneConnection(async (t) => {
      let sql = null;
      t.after(() => sql.release());
      sql = await open(t).reserve();
      return (text, values = []) => sql.unsafe(text, values);
    }));

  describe(`a pool of postgres.js ${version}`, () => {
    it("keeps callers' statements apart", (t) => {
      const sql = open(t);
      return assertKeptApart(run, (n) => (n % 3 ? sql`INSERT INTO seen ${sql({ n })}` : sql.unsafe(insert(n))), 600);
    });

    it("serves an agent behind a full pipeline of the application's", async (t) => {
      const sql = open(t, { max_pipeline: 4 });
      const write = (n) => sql`INSERT INTO seen (n) VALUES (${n})`.execute();
      await Promise.all([1, 2, 3, 4].map(write));
      for (let ahead = 0; ahead < 14; ahead++) {
        await sql`DELETE FROM seen`;
        const numbers = Array.from({ length: ahead + 1 }, (_, n) => n);
        await Promise.all(numbers.map((n) => (n === ahead ? run("r1", () => write(n)) : write(n))));
        await assertSeen(Object.fromEntries(numbers.map((n) => [n, n === ahead ? "r1" : null])));
      }
    });

    it("keeps their transactions apart", (t) => {
      const sql = open(t);
      return assertKeptApart(run, (n) => sql.begin("read write", (sql) => [sql.unsafe(INSERT, [n])]));
    });

    it("follows steps and savepoints", async (t) => {
      await open(t).begin((sql) =>
        run("r1", async () => {
          await sql.unsafe(INSERT, [1]);
          await step("a", async () => {
            await assert.rejects(sql.savepoint((sql) => sql.unsafe(INSERT, [1])), { code: "23505" });
            await sql.unsafe(INSERT, [2]);
          });
          await step("b", () => sql.savepoint`INSERT INTO seen (n) VALUES (3)`);
        }),
      );
      await assertSeen({ 1: "r1", 2: "r1", 3: "r1" });
      await assertSeen({ 1: null, 2: "a", 3: "b" }, "step");
    });

    it("gives the same results in a run as outside one", async (t) => {
      const sql = open(t);
      const shape = (result) => ("command" in result ? [result.command, result.count, ...result] : result.map(shape));
      for (const query of [
        () => sql`SELECT ${1}::int AS a`,
        () => sql`SELECT 1 AS a`.values(),
        () => sql`${sql.unsafe("VACUUM")} seen`,
        () => sql.unsafe("SELECT 1 AS a"),
        () => sql.unsafe("DELETE FROM seen"),
        () => sql.unsafe("SELECT 1 AS a; SELECT 2 AS b"),
        () => sql.unsafe("DELETE FROM seen; SELECT 2 AS b"),
        () => sql.unsafe("SET LOCAL work_mem = 64; SELECT 2 AS b"),
        () => sql`SELECT 1 AS a; DELETE FROM seen`.simple(),
      ]) {
        assert.deepEqual(shape(await run("r1", query)), shape(await query()), String(query));
      }
    });

    it("tags cursors, files and COPY", async (t) => {
      const sql = open(t);
      const folder = await mkdtemp(join(tmpdir(), "gmonk-"));
      t.after(() => rm(folder, { recursive: true }));
      await writeFile(join(folder, "insert.sql"), `\ufeff${INSERT}\r\n`);
      await sql`SELECT`;
      const heard = [];
      await run("r1", async () => {
        for await (const [{ n }] of sql`INSERT INTO seen (n) VALUES (1), (2) RETURNING n`.cursor()) heard.push(n);
        await sql`INSERT INTO seen (n) VALUES (3) RETURNING n`.cursor(() => heard.push(currentRun()));
        await sql`INSERT INTO seen (n) VALUES (4) RETURNING n`.forEach(() => heard.push(currentRun()));
        await sql.file(join(folder, "insert.sql"), [5]);
        await assert.rejects(sql.file(join(folder, "missing.sql")), { code: "ENOENT" });
        await pipeline(Readable.from(["6\n"]), await sql`COPY seen (n) FROM STDIN`.writable());
      });
      await sql.end();
      assert.deepEqual(heard, [1, 2, "r1", "r1"]);
      await assertSeen({ 1: "r1", 2: "r1", 3: "r1", 4: "r1", 5: "r1", 6: "r1" });
    });

    it("does not send a query that was cancelled while it waited", async (t) => {
      const sql = open(t);
      await run("r1", async () => {
        const query = sql.unsafe(INSERT, [1]).execute();
        await new Promise(setImmediate);
        query.cancel();
        await assert.rejects(query, { code: "57014" });
        await sql.unsafe(INSERT, [2]);
      });
      await assertSeen({ 2: "r1" });
    });

    it("repeats a statement after the table has changed", async (t) => {
      const sql = open(t, { max: 1 });
      const read = () => sql`SELECT * FROM changing`;
      await sql`CREATE TEMP TABLE changing AS SELECT 1 AS a`;
      await read();
      await sql`ALTER TABLE changing ADD b int`;
      assert.deepEqual([...(await run("r1", read))], [{ a: 1, b: null }]);
    });

    it("fails a statement whose connection is lost, and goes on", async (t) => {
      const sql = open(t);
      await run("r1", async () => {
        await assert.rejects(sql`SELECT pg_terminate_backend(pg_backend_pid())`);
        await sql.unsafe(INSERT, [1]);
      });
      await assertSeen({ 1: "r1" });
    });

    it("tags a batch", { skip: version === "3" && "version 3 has no batches" }, async (t) => {
      const sql = open(t);
      const results = await run("r1", () => sql.batch([sql.unsafe(INSERT, [1]), sql`SELECT 1 AS a`]));
      assert.equal(results[1][0].a, 1);
      await assertSeen({ 1: "r1" });
    });
  });
}
