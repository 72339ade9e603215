import assert from "node:assert/strict";
import { it } from "node:test";
import { setTimeout } from "node:timers/promises";

import { attach, currentRun, GmonkError, run, step, tool } from "../src/index.mjs";

it("holds a run across awaits, and ends it with its function", async () => {
  const later = (ms) => setTimeout(ms).then(currentRun);
  assert.deepEqual(await Promise.all([run("a", () => later(5)), run({ id: "b" }, () => later(1)), later(2)]), [
    "a",
    "b",
    undefined,
  ]);
  assert.equal(run("outer", () => run("inner", currentRun) + currentRun()), "innerouter");
});

it("makes up an id, unless gmonk exec gave one", (t) => {
  assert.match(run(currentRun), /^run-\d{8}-\d{6}-[0-9a-f]{8}$/);
  process.env.GMONK_RUN_ID = "wrapped";
  t.after(() => delete process.env.GMONK_RUN_ID);
  assert.deepEqual([currentRun(), run(currentRun), run("own", currentRun)], ["wrapped", "wrapped", "own"]);
});

it("only calls steps and tools outside a run", async () => {
  assert.equal(step("a", currentRun), undefined);
  const object = { n: 2, double: tool("double", function (n) { return this.n * n; }) };
  assert.equal(await object.double(4), 8);
});

it("refuses bad input by name", () => {
  const work = () => assert.fail("it was called");
  assert.equal([...run("😀".repeat(200), currentRun)].length, 200);
  for (const [call, message] of [
    [() => run("", work), /'' cannot be a run id/],
    [() => run(7, work), /7 cannot be a run id/],
    [() => run(null, work), /null cannot be a run id/],
    [() => run("x".repeat(201), work), /1 to 200/],
    [() => run({ runId: "r1" }, work), /no option runId/],
    [() => run("r1"), /takes a function/],
    [() => step("a\0", work), /label of a step/],
    [() => step("a", work, { dependsOn: [1] }), /1 cannot be the label/],
    [() => tool(work), /needs a name/],
    [() => tool("t", function* () {}), /generator/],
    [() => tool("t", work, { parameters: "a" }), /list of names/],
    [() => attach(new Map()), /cannot attach this Map/],
    [() => attach(), /cannot attach this undefined/],
  ]) {
    assert.throws(call, (error) => error instanceof GmonkError && message.test(error.message), String(call));
  }
});
