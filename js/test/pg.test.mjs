import assert from "node:assert/strict";
import { once } from "node:events";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { describe, it } from "node:test";

import pg from "pg";
import copyStreams from "pg-copy-streams";
import Cursor from "pg-cursor";

import { attach, currentRun, run } from "../src/index.mjs";
import { itTagsOneConnection } from "./sessions.mjs";
import { assertKeptApart, assertSeen, INSERT, insert, observer, url } from "./witness.mjs";

async function openClient(t, options) {
  const client = attach(attach(new pg.Client({ connectionString: url, ...options })));
  await client.connect();
  t.after(() => client.end());
  return client;
}

function openPool(t, options) {
  const pool = new pg.Pool({ connectionString: url, max: 2, ...options });
  t.after(() => pool.end());
  return pool;
}

for (const pipeline of [false, true]) {
  describe(`a client, pipeline: ${pipeline}`, () =>
    itTagsOneConnection(async (t) => {
      const client = await openClient(t, { pipeline });
      return (text, values) => client.query(text, values);
    }));
}

describe("a client", () => {
  it("gives the same results in a run as outside one, in as many round trips", async (t) => {
    const client = await openClient(t);
    let trips = 0;
    client.connection.on("readyForQuery", () => trips++);
    const queries = [
      "SELECT 1 AS a",
      "SELECT 1 AS a; SELECT 2 AS b",
      "DELETE FROM seen",
      "-- nothing",
      { text: "SELECT $1::int AS a", values: [1], rowMode: "array" },
      { text: "SELECT generate_series(1, 5)", rows: 2 },
    ];
    for (const query of queries) {
      const plain = JSON.stringify(await client.query(query));
      assert.equal(JSON.stringify(await run("r1", () => client.query(query))), plain);
    }
    assert.equal(trips, 2 * queries.length);
  });

  it("does not take a named statement for prepared when it was not", async (t) => {
    const client = await openClient(t);
    const named = { name: "later", text: "INSERT INTO later VALUES ($1) RETURNING run", values: [1] };
    await run("r1", async () => {
      await assert.rejects(client.query(named), { code: "42P01" });
      await client.query("CREATE TEMP TABLE later (n int, run text DEFAULT current_setting('gmonk.run_id'))");
      for (const round of [1, 2]) assert.deepEqual((await client.query(named)).rows, [{ run: "r1" }], `${round}`);
    });
  });

  it("leaves no tag behind a query that pg refuses to send", async (t) => {
    const client = await openClient(t);
    const unwritable = { toPostgres: () => assert.fail("unwritable") };
    await assert.rejects(run("r1", () => client.query({ text: INSERT, values: "1" })), /must be an array/);
    await client.query(INSERT, [1]);
    await assert.rejects(run("r1", () => client.query(INSERT, [unwritable])), /unwritable/);
    await client.query(INSERT, [2]);
    await assertSeen({ 1: null, 2: null });
  });

  it("keeps a query's own timeout", async (t) => {
    const client = await openClient(t);
    const slow = { text: "SELECT pg_sleep($1)", values: [0.2], query_timeout: 1 };
    await assert.rejects(run("r1", () => client.query(slow)), /timeout/);
    await client.query(INSERT, [1]);
    await assertSeen({ 1: null });
  });

  it("tags cursors and COPY FROM, and lets COPY TO through", async (t) => {
    const client = await openClient(t);
    await run("r1", async () => {
      const cursor = client.query(new Cursor("INSERT INTO seen (n) VALUES (1), (2) RETURNING n"));
      assert.deepEqual(await cursor.read(5), [{ n: 1 }, { n: 2 }]);
      await pipeline(Readable.from(["3\n"]), client.query(copyStreams.from("COPY seen (n) FROM STDIN")));
      assert.equal(await text(client.query(copyStreams.to("COPY seen (n) TO STDOUT"))), "1\n2\n3\n");
    });
    await assertSeen({ 1: "r1", 2: "r1", 3: "r1" });
  });
});

describe("a pool", () => {
  it("keeps apart callers who wait for a connection", async (t) => {
    const pool = openPool(t);
    await pool.query("SELECT");
    attach(pool);
    await assertKeptApart(run, (n) => pool.query(INSERT, [n]));
  });

  it("keeps their transactions apart", async (t) => {
    const pool = attach(openPool(t));
    await assertKeptApart(run, async (n) => {
      const client = await pool.connect();
      for (const text of ["BEGIN", insert(n), "COMMIT"]) await client.query(text);
      client.release();
    });
  });

  it("calls back in the caller's run", async (t) => {
    const pool = attach(openPool(t));
    const write = (n, done) =>
      pool.connect((_, client, release) =>
        client.query("SELECT", () => {
          release();
          pool.query("SELECT $1::int", [n], () => pool.query({ text: insert(n) }, done));
        }),
      );
    await assertKeptApart(run, (n) => new Promise((done) => write(n, done)));
  });

  it("does not put a listener into the run that opened the connection", async (t) => {
    const pool = attach(openPool(t, { max: 1 }));
    await run("r1", () => pool.query("LISTEN news"));
    const client = await pool.connect();
    let heardIn = "nothing";
    const heard = once(client.on("notification", () => (heardIn = currentRun())), "notification");
    await observer.query("NOTIFY news");
    await heard;
    client.release();
    assert.equal(heardIn, undefined);
  });
});
