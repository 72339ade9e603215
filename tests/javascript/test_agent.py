"""A Node agent, with the SDK installed from its tarball, from the first charge to the refund."""

import json
import shutil

import pytest

from gmonk.settings import Limits, Settings
from tests import node
from tests.effects.payments import payment_server
from tests.javascript.project import link_packages, tcp_url, write_files

SHOP = """
create table accounts(id int primary key, balance int); insert into accounts select generate_series(1, 10), 100;
create table orders(id serial primary key, account int references accounts)"""
AGENT = """
import { attach, run, step, tool } from "@gmonk/sdk";
import pg from "pg";

const pool = attach(new pg.Pool({ connectionString: process.env.DATABASE_URL, max: 2 }));
const charge = tool("billing.charge", async (order) => {
  const response = await fetch(`${process.env.PAYMENTS}/charges`, { method: "POST", body: JSON.stringify(order) });
  return response.json();
});
const pause = () => new Promise((resume) => setTimeout(resume, 20));
const seen = { orders: 0 };

async function agent() {
  await step("charge", () => charge({ amount: 500 }));
  for (;; await pause()) {
    await pool.query("UPDATE accounts SET balance = balance - $1", [7]);
    await pool.query("UPDATE accounts SET balance = balance - 7");
  }
}

async function order() {
  await pool.query("UPDATE accounts SET balance = balance + 1 WHERE id = $1", [1]);
  await pool.query("INSERT INTO orders (account) VALUES (1)");
  seen.orders++;
}

run("r1", agent).catch((error) => (seen.refusal = error.message));
for (; !seen.refusal; await pause()) await order();
await order();
await run("r1", () => charge({ amount: 1 })).catch((error) => (seen.secondCharge = error.name));
await pool.end();
console.log(JSON.stringify(seen));
"""
CONFIG = """
import { registerCompensation, registerCompensationExecutor } from "@gmonk/sdk";

registerCompensation({
  tool: "billing.charge",
  capturesFromResult: ["id"],
  compensate: ({ id }) => ({ tool: "billing.refund", args: { charge: id }, idempotencyKey: `refund-${id}` }),
});
registerCompensationExecutor("billing.refund", async ({ args, idempotencyKey }) => {
  const request = { method: "POST", body: JSON.stringify(args), headers: { "Idempotency-Key": idempotencyKey } };
  const response = await fetch(`${process.env.PAYMENTS}/refunds`, request);
  return { ok: response.ok, detail: import.meta.resolve("@gmonk/sdk"), result: await response.json() };
});
"""
TYPED = """
import { attach, type Call, registerCompensationExecutor, run, step, tool } from "@gmonk/sdk";

const charge = tool("billing.charge", (order: { amount: number }) => ({ id: `ch_${order.amount}` }));
const id: string = (await run({ id: "r1" }, () => step("a", () => charge({ amount: 5 }), { dependsOn: ["b"] }))).id;
const size: number = run(() => attach(new Set([id])).size);
registerCompensationExecutor("billing.refund", async (call: Call) => ({ ok: call.idempotencyKey.length > size }));
// @ts-expect-error
charge({ amount: "5" });
// @ts-expect-error
registerCompensationExecutor("billing.refund", () => "done");
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The SDK as npm installs it from the tarball into an empty project."""
    folder = tmp_path_factory.mktemp("project")
    node.installed(node.SDK)
    node.run("npm", "pack", "--pack-destination", folder, cwd=node.SDK)
    write_files(folder, {"package.json": '{"type": "module"}'})
    node.run("npm", "install", "--offline", *folder.glob("gmonk-sdk-*.tgz"), cwd=folder)
    return folder


def test_the_tarball_brings_types_and_no_other_package(installed):
    assert [path.name for path in (installed / "node_modules").glob("[!.]*")] == ["@gmonk"]
    write_files(installed, {"agent.ts": TYPED})
    tsc = node.installed(node.SDK) / ".bin/tsc"
    node.run(tsc, "--strict", "--noEmit", "--module", "nodenext", "--lib", "es2022", "agent.ts", cwd=installed)


def test_an_agent_is_stopped_by_its_limit_and_undone_with_one_refund(world, installed):
    link_packages(world.folder)
    shutil.copytree(installed / "node_modules/@gmonk", world.folder / "node_modules/@gmonk")
    write_files(world.folder, {"agent.mjs": AGENT, "gmonk.config.mjs": CONFIG})
    world.start(SHOP, Settings(limits=Limits(stop_rows=45)))
    with payment_server() as payments:
        world.env |= node.environment() | {"PAYMENTS": payments.url, "GMONK_CONFIG": "gmonk.config.mjs"}
        seen = json.loads(node.run("node", "agent.mjs", cwd=world.folder, DATABASE_URL=tcp_url(world.dsn), **world.env))
        assert "run r1 is stopped" in seen["refusal"] and seen["secondCharge"] == "StoppedError"
        assert world.query("select balance <= 100 - 5 * 7 from accounts where id = 2") == [(True,)]
        for status in "ready", "noop":
            assert set(world.gmonk("reverse-run", "r1", "--approve-compensations").statuses) == {status}

    assert payments.charges == [{"id": "ch_1", "amount": 500}]
    assert (payments.refund_requests, payments.refunds) == (["refund-ch_1"], {"refund-ch_1": {"charge": "ch_1"}})
    assert world.query("select balance from accounts order by id") == [(100 + seen["orders"],), *[(100,)] * 9]
    assert world.query("select count(*) from orders") == [(seen["orders"],)]
    (effect,) = world.gmonk("effects", "r1").json["effects"]
    assert effect["detail"].endswith("/node_modules/@gmonk/sdk/src/index.mjs")
