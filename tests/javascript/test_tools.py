"""`tool` in JavaScript, recording through each driver."""

import json
import shutil

import pytest

from gmonk_demo.sandbox import server_programs
from tests import node
from tests.javascript.project import link_packages, pg_variables, tcp_url

AGENT = r"""
import { execFileSync } from "node:child_process";
import { run, step, tool } from "./sdk/index.mjs";

class Receipt { id = 9007199254740993n; _client = "private"; at = new Date(0); }
class Client { key = "sk_live"; }
const odd = { text: "a\0b\ud800", nan: NaN, map: new Map([["k", new Set([1])]]), bytes: Buffer.from("x") };
odd.self = odd;
const failure = (promise) => promise.then(() => "none", (error) => `${error.name}: ${error.message}`);
const seen = {};

await run(process.argv[2], async () => {
  await step("pay", () => tool("charge", () => new Receipt())({ amount: 5, apiKey: "k", client: new Client() }, "x"));
  await tool("login", async () => odd, { parameters: ["user", "password"] })("ada", "hunter2");
  seen.thrown = await failure(tool("mail", () => { throw new RangeError("bounced"); })("hunter2"));
  seen.unreadable = await tool("odd", () => ({ get id() { throw new Error("no"); } }))().then(() => "returned");
});
await run("crowd", async () => {
  const sleep = (ms) => new Promise((resume) => setTimeout(resume, ms));
  await Promise.all(Array.from({ length: 12 }, tool("many", () => sleep(5))));
  const cut = () => execFileSync(process.env.PSQL, [process.env.URL, "-XAtc", process.env.CUT], { encoding: "utf8" });
  seen.connections = Number(await tool("cut", cut)());
});
const never = tool("never", () => process.exit(9));
seen.stopped = await failure(run("stopped", never));
seen.malformed = await failure(run({ dsn: "password=hunter2 nonsense" }, never));
seen.elsewhere = await failure(run({ dsn: `${process.env.URL}_missing` }, never));
console.log(JSON.stringify(seen));
"""
EFFECTS = """
select tool, label, args, captured, state from gmonk.effects join gmonk.actions using (run_id, seq)
where run_id = %s order by seq"""
CUT = """
select count(pg_terminate_backend(pid, 5000)) from pg_stat_activity
where application_name = 'agent' and datname = current_database() and pid <> pg_backend_pid()"""
MASKED = "[gmonk:masked]"
ODD = {"text": "a\ufffdb\ufffd", "nan": "NaN", "map": {"k": [1]}, "bytes": "<Buffer>", "self": "<Object>"}


@pytest.mark.parametrize("driver", ["pg", "postgres", "postgres3"])
def test_calls_are_recorded_or_not_made(world, driver):
    world.start()
    world.write("update t set n = 0", "stopped")
    assert world.cli("stop", "stopped").code == 0
    shutil.copytree(node.SDK / "src", world.folder / "sdk")
    link_packages(world.folder, without=["pg", "postgres"])
    (world.folder / "node_modules" / driver.rstrip("3")).symlink_to(node.TESTS / "node_modules" / driver)
    (world.folder / "agent.mjs").write_text(AGENT)

    url = tcp_url(world.dsn)
    variables = pg_variables(url)
    for run, env in {"keywords": {"GMONK_DSN": world.dsn}, "url": {"GMONK_DSN": url}, "variables": variables}.items():
        given = {"URL": url, "PSQL": server_programs() / "psql", "CUT": CUT, "PGAPPNAME": "agent", "GMONK_DSN": ""}
        seen = json.loads(node.run("node", "agent.mjs", run, cwd=world.folder, **given | env))
        assert 1 <= seen["connections"] <= 4
        assert world.journal(EFFECTS, run) == [
            (
                "charge",
                "pay",
                {"amount": 5, "apiKey": MASKED, "client": "<Client>"},
                {"id": 2**53 + 1, "at": "1970-01-01T00:00:00.000Z"},
                "recorded",
            ),
            ("login", None, {"user": "ada", "password": MASKED}, ODD, "recorded"),
            ("mail", None, {}, None, "call failed"),
            ("odd", None, {}, None, "outcome unknown"),
        ]
    crowd = world.journal("select state, count(*) from gmonk.effects where run_id = 'crowd' group by 1")
    assert crowd == [("recorded", 3 * 13)]
    assert (seen["thrown"], seen["unreadable"]) == ("RangeError: bounced", "returned")
    assert seen["stopped"].startswith("StoppedError: never was not called") and "gmonk resume" in seen["stopped"]
    assert "the connection string is malformed" in seen["malformed"] and "hunter2" not in seen["malformed"]
    assert "never was not called" in seen["elsewhere"] and "does not exist" in seen["elsewhere"]
