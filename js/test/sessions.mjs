/** What holds for one connection of any driver. `open` gives a function that sends a text and its parameters. */

import assert from "node:assert/strict";
import { once } from "node:events";
import { it } from "node:test";

import { run, step } from "../src/index.mjs";
import { assertKeptApart, assertSeen, INSERT, insert } from "./witness.mjs";

export function itTagsOneConnection(open) {
  const story = (name, tell) => it(name, { timeout: 20_000 }, async (t) => tell(await open(t)));

  story("tags a statement in a run and leaves nothing behind", async (send) => {
    await run("r1", () => send(INSERT, [1]));
    await send(INSERT, [2]);
    await run("r1", () => send(insert(3)));
    await send(insert(4));
    await run("r1", () => send(`${insert(5)}; ${insert(6)}`));
    await assertSeen({ 1: "r1", 2: null, 3: "r1", 4: null, 5: "r1", 6: "r1" });
  });

  story("keeps apart callers who do not wait for each other", (send) =>
    assertKeptApart(run, (n) => (n % 3 ? send(INSERT, [n]) : send(insert(n)))),
  );

  story("follows runs and steps within a transaction", async (send) => {
    await send("BEGIN");
    await send(INSERT, [1]);
    await run("r1", async () => {
      await step("a", () => send(INSERT, [2]));
      await step("b", () => send(insert(3)), { dependsOn: "a" });
      await send(INSERT, [4]);
    });
    await send(INSERT, [5]);
    await assertSeen({});
    await send("COMMIT");
    await assertSeen({ 1: null, 2: "r1", 3: "r1", 4: "r1", 5: null });
    await assertSeen({ 1: null, 2: "a", 3: "b", 4: null, 5: null }, "step");
    await assertSeen({ 1: null, 2: [], 3: ["a"], 4: [], 5: null }, "depends_on");
  });

  story("sends the tag again after a rollback to a savepoint, or a chained commit", async (send) => {
    await send("BEGIN");
    await send("SAVEPOINT s");
    await run("r1", async () => {
      await send(INSERT, [1]);
      await assert.rejects(send(INSERT, [1]), { code: "23505" });
      await assert.rejects(send(INSERT, [9]), { code: "25P02" });
      await send("ROLLBACK TO s");
      await send(INSERT, [2]);
      await send("COMMIT AND CHAIN");
      await send(INSERT, [3]);
      await send("COMMIT");
      await send(INSERT, [4]);
    });
    await assertSeen({ 2: "r1", 3: "r1", 4: "r1" });
  });

  story("leaves open a transaction that a string of statements began", async (send) => {
    await run("r1", async () => {
      await send(`BEGIN; ${insert(1)}`);
      await send(INSERT, [2]);
      await assertSeen({});
    });
    await send(INSERT, [3]);
    await send("COMMIT");
    await assertSeen({ 1: "r1", 2: "r1", 3: null });
  });

  story("tags a transaction that follows a string with its own", async (send) => {
    await run("r1", async () => {
      for (const text of [`BEGIN; ${insert(1)}; COMMIT`, "BEGIN", insert(2), "COMMIT"]) await send(text);
    });
    await assertSeen({ 1: "r1", 2: "r1" });
  });

  story("lets through what cannot follow another command", (send) =>
    run("r1", async () => {
      await send("/* tidy */ VACUUM seen");
      await send("CREATE INDEX CONCURRENTLY by_step ON seen (step)");
      await send("DROP INDEX CONCURRENTLY by_step");
      await send("BEGIN");
      await send("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE");
      await send(INSERT, [1]);
      await send("COMMIT");
      await assertSeen({ 1: "r1" });
    }),
  );

  story("reports a failure where the caller's text has it, and goes on", async (send) => {
    await run("r😀", async () => {
      await assert.rejects(send("SELECT nothing"), { code: "42703", position: "8" });
      await assert.rejects(send("SELECT nothing, $1", [1]), { code: "42703", position: "8" });
    });
    await send(INSERT, [1]);
    await assertSeen({ 1: null });
  });

  story("reports a failure at the commit", async (send) => {
    await send("CREATE TEMP TABLE late (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)");
    const twice = run("r1", () => send("INSERT INTO late VALUES ($1), ($1)", [1]));
    await assert.rejects(twice, { code: "23505" });
  });

  story("keeps any text a text", async (send) => {
    const name = `it's \\ "é" $1 $& {a,b}; --`;
    const write = () => Promise.all([send(INSERT, [1]), send(insert(2))]);
    await run(name, () => step(name, write, { dependsOn: [name, "NULL"] }));
    await assertSeen({ 1: name, 2: name });
    await assertSeen({ 1: name, 2: name }, "step");
    await assertSeen({ 1: [name, "NULL"], 2: [name, "NULL"] }, "depends_on");
  });

  story("warns of statements after a COMMIT in one string", async (send) => {
    const warned = once(process, "warning");
    await run("r1", () => send(`BEGIN; ${insert(1)}; COMMIT; ${insert(2)}`));
    assert.match((await warned)[0].message, /Run r1 .*`gmonk adopt`/);
    await assertSeen({ 1: "r1", 2: null });
  });
}
