/** The JavaScript half of `make bench BENCH_ARGS=sdk`. It prints the mean microseconds of each case as JSON. */

import pg from "pg";
import postgres from "postgres";

import { attach, run, tool } from "../src/index.mjs";

const ADD = "UPDATE t SET n = n + $1 WHERE id = 1";
const times = Number(process.argv[2]);
const options = "-c synchronous_commit=off";

function open(prepare) {
  const pool = prepare(new pg.Pool({ options }));
  const sql = prepare(postgres({ connection: { options } }));
  const cases = {
    "pg statement": () => pool.query(ADD, [1]),
    "pg transaction": async () => {
      const client = await pool.connect();
      await client.query("BEGIN");
      await client.query(ADD, [1]);
      await client.query("COMMIT");
      client.release();
    },
    "postgres.js statement": () => sql.unsafe(ADD, [1]),
    "postgres.js transaction": () => sql.begin((sql) => sql.unsafe(ADD, [1])),
  };
  return { cases, end: () => Promise.all([pool.end(), sql.end()]) };
}

async function microseconds(work) {
  await work();
  const started = performance.now();
  for (let done = 0; done < times; done++) await work();
  return (1000 * (performance.now() - started)) / times;
}

const [plain, attached] = [open((driver) => driver), open(attach)];
const spent = {};
for (const [name, work] of Object.entries(plain.cases)) {
  spent[name] = await microseconds(work);
  spent[`${name} tagged`] = await run("agent", () => microseconds(attached.cases[name]));
}
spent.effect = await run("agent", () => microseconds(tool("nothing", () => ({ id: 1 }))));
await Promise.all([plain.end(), attached.end()]);
console.log(JSON.stringify(spent));
