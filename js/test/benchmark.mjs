/**
 * The JavaScript half of `make bench BENCH_ARGS=sdk`. It prints as JSON the mean CPU time of each case, in
 * microseconds, of Node and the backends together.
 */

import { readFileSync } from "node:fs";

import pg from "pg";
import postgres from "postgres";

import { attach, run, tool } from "../src/index.mjs";

const ADD = "UPDATE t SET n = n + $1 WHERE id = 1";
const times = Number(process.argv[2]);
const options = "-c synchronous_commit=off";

function open(prepare) {
  const pool = prepare(new pg.Pool({ options, idleTimeoutMillis: 0 }));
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

const observer = new pg.Pool({ idleTimeoutMillis: 0 });
const BACKENDS = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND backend_type ~ 'client'";

async function microseconds(work) {
  for (let done = 0; done < times / 4; done++) await work(); // for the JIT compiler, and to open the connection
  const { rows } = await observer.query(BACKENDS);
  const spent = () => {
    const { user, system } = process.cpuUsage();
    const backends = rows.map(({ pid }) => parseInt(readFileSync(`/proc/${pid}/schedstat`, "utf8")) / 1000);
    return backends.reduce((sum, each) => sum + each, user + system);
  };
  const before = spent();
  for (let done = 0; done < times; done++) await work();
  return (spent() - before) / times;
}

const [plain, attached] = [open((driver) => driver), open(attach)];
const spent = {};
for (const [name, work] of Object.entries(plain.cases)) {
  spent[name] = await microseconds(work);
  spent[`${name} tagged`] = await run("agent", () => microseconds(attached.cases[name]));
}
spent.effect = await run("agent", () => microseconds(tool("nothing", () => ({ id: 1 }))));
await Promise.all([plain.end(), attached.end(), observer.end()]);
console.log(JSON.stringify(spent));
