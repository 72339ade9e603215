/** The table of tests/sdk/witness.py, whose rows note the tag that they were written under. pytest makes it. */

import assert from "node:assert/strict";
import { after, beforeEach } from "node:test";

import pg from "pg";

export const url = process.env.DATABASE_URL;
assert.ok(url, "These tests need a database. Run them with: pytest tests/javascript");

export const INSERT = "INSERT INTO seen (n) VALUES ($1)";
export const insert = (n) => `INSERT INTO seen (n) VALUES (${n})`;

export const observer = new pg.Pool({ connectionString: url, max: 1 });
beforeEach(() => observer.query("DELETE FROM seen"));
after(() => observer.end());

export async function assertSeen(expected, column = "run") {
  const { rows } = await observer.query(`SELECT n, ${column} AS value FROM seen`);
  assert.deepEqual(Object.fromEntries(rows.map(({ n, value }) => [n, value])), expected);
}

/** Call `write` for 1 to `count` at once: an odd number in a run named after it, an even one in no run. */
export async function assertKeptApart(run, write, count = 24) {
  const numbers = Array.from({ length: count }, (_, index) => index + 1);
  await Promise.all(numbers.map((n) => (n % 2 ? run(`r${n}`, () => write(n)) : write(n))));
  await assertSeen(Object.fromEntries(numbers.map((n) => [n, n % 2 ? `r${n}` : null])));
}
