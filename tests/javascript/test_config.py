"""GMONK_CONFIG in JavaScript. Judging an effect needs no database, so most of these have none."""

import json
import os
import time
import uuid
from dataclasses import replace

import pytest

from gmonk.effects import javascript_config
from gmonk.effects.calls import Call, Outcome
from gmonk.effects.javascript_config import JavaScriptConfig
from gmonk.effects.verdict import Effect, EffectState, judge_effect
from gmonk.errors import GmonkError
from tests import node

IMPORT = 'import { registerCompensation, registerCompensationExecutor } from "@gmonk/sdk";\n'
CHARGE = Effect(1, "r1", 1, uuid.uuid4(), "charge", {}, {"id": "ch_1"}, EffectState.RECORDED, None, None)
COMPENSATIONS = """
const builders = {
  good: ({ id }) => ({ tool: "refund", args: { id, note: undefined }, idempotencyKey: `back-${id}` }),
  keyless: async () => ({ tool: "refund" }),
  throws: () => { throw new RangeError("too late"); },
  misspelt: ({ charge }) => ({ tool: "refund", args: { charge } }),
  snake: () => ({ tool: "refund", idempotency_key: "k" }),
  nothing: () => {},
  rounds: ({ id }) => ({ tool: "refund", args: { id: Number(id) } }),
  nan: ({ id }) => ({ tool: "refund", args: { id: id * 2 } }),
  exits: () => process.exit(7),
  spins: () => { for (;;); },
};
for (const [tool, compensate] of Object.entries(builders)) {
  registerCompensation({ tool, capturesFromResult: ["id"], compensate });
}
registerCompensationExecutor("refund", () => ({ ok: true }));
"""
EXECUTORS = """
import { execSync, spawn } from "node:child_process";
import { writeSync } from "node:fs";
const executors = {
  echo(call) {
    process.stdout.write('{"value": {"ok": false}}\\n' + "x".repeat(200_000));
    writeSync(1, "no end of line");
    execSync("echo from a child", { stdio: "inherit" });
    return { ok: true, detail: typeof call.args.id, result: call };
  },
  refuses: async () => ({ ok: false, detail: "no such charge" }),
  throws: async () => { throw "a bare text"; },
  nothing() {},
  response: () => new Response("declined"),
  cyclic() { const result = {}; result.self = result; return { ok: true, result }; },
  crashes: () => new Promise(() => setImmediate(() => { throw new Error("elsewhere"); })),
};
for (const [tool, executor] of Object.entries(executors)) registerCompensationExecutor(tool, executor);
const hangs = ({ args }) => new Promise(() => spawn("sh", ["-c", args.script]));
registerCompensationExecutor("hangs", hangs, { timeout: 1 });
setInterval(() => {}, 1000);
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", node.environment()["PATH"])
    configs = []

    def loaded(text, name="gmonk.config.mjs", start=IMPORT):
        (tmp_path / name).write_bytes((start + text).encode())
        configs.append(JavaScriptConfig(tmp_path / name))
        return configs[-1].load()

    yield loaded
    for config in configs:
        config.close()


def test_whatever_compensate_does_is_a_call_or_a_reason(load, monkeypatch):
    declarations = load(COMPENSATIONS)

    def judged(tool, captured="ch_1"):
        return judge_effect(replace(CHARGE, tool=tool, result={"id": captured}), declarations)

    assert judged("keyless").call == Call("refund", {}, str(CHARGE.token))
    for value in 2**53 + 1, -(10**30), 2**53 - 1, 0.1, 1e-7, 'é\u2028 "9007199254740993" \\':
        assert judged("good", value).call.args == {"id": value}
    assert "9007199254740992, which is not a number that JavaScript holds exactly" in judged("rounds", 2**53 + 1).reason
    for tool, reason in {
        "throws": "RangeError: too late, at line 6 of GMONK_CONFIG",
        "misspelt": '"charge" is not captured',
        "snake": "must return { tool, args, idempotencyKey }",
        "nothing": "must return { tool, args, idempotencyKey }",
        "nan": "its call has NaN",
        "exits": "Node exited with status 7",
    }.items():
        assert reason in judged(tool).reason
    with monkeypatch.context() as patch:
        patch.setattr(javascript_config, "COMPENSATE_TIMEOUT", 0.3)
        assert "no answer in 0.3 s" in judged("spins").reason
    assert "no answer in 0.3 s" in judged("spins").reason
    assert judged("good").call == Call("refund", {"id": "ch_1"}, "back-ch_1")


def test_whatever_an_executor_does_is_an_outcome(load, tmp_path, capfd):
    executors = load(EXECUTORS).executors

    def called(tool, **args):
        return executors[tool](Call(tool, args, "key"))

    started = time.monotonic()
    assert "no answer in 1 s" in called("hangs", script=f"sleep 2; touch {tmp_path}/late").detail
    assert called("refuses") == Outcome(False, "no such charge")
    assert called("throws") == Outcome(False, "a bare text")
    for tool in "nothing", "response":
        assert called(tool) == Outcome(False, "the executor must return { ok: true } or { ok: false }")
    assert called("cyclic") == Outcome(True, "", {"self": "<Object>"})
    assert called("crashes") == Outcome(False, "Node exited with status 1 before it answered")
    assert called("echo", id=2**64) == Outcome(True, "bigint", Call("echo", {"id": 2**64}, "key").descriptor())
    printed = capfd.readouterr()
    assert printed.out == "" and "no end of line" in printed.err and "from a child" in printed.err
    time.sleep(max(0, started + 2.5 - time.monotonic()))
    assert not (tmp_path / "late").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nconst = 1;", "mjs, line 3: SyntaxError: Unexpected token"),
        ("null.field;", "mjs, line 2: TypeError"),
        ('import "no-such-package";', "Cannot find package 'no-such-package'"),
        ('registerCompensation("charge");', "call 1 of registerCompensation: it takes one object"),
        ('registerCompensation({ tool: "t", capturesFromResults: [] });', "not known. Use capturesFromResult."),
        ('registerCompensation({ tool: "t" });', 'field "compensate": must be a function'),
        ('registerCompensationExecutor("t", () => {}, { timeout: "1" });', "must be a number of seconds"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(load, text, message):
    with pytest.raises(GmonkError, match=r"^GMONK_CONFIG failed at .*gmonk\.config\.mjs") as raised:
        load(text)
    assert message in str(raised.value)


def test_a_file_that_never_finishes_loading(load, monkeypatch):
    monkeypatch.setattr(javascript_config, "LOAD_TIMEOUT", 0.5)
    with pytest.raises(GmonkError, match=r"no answer in 0\.5 s"):
        load("await new Promise(() => {});")


def test_a_js_file_as_windows_saves_it(load, tmp_path):
    (tmp_path / "package.json").write_text('{"type": "module"}')
    declarations = load(COMPENSATIONS.replace("\n", "\r\n"), "my #1 config.js", "\ufeff" + IMPORT)
    assert judge_effect(replace(CHARGE, tool="good"), declarations).status == "ready"


def test_without_node_nothing_is_undone_and_with_it_the_json_output_is_clean(world):
    world.start()
    world.write("update t set n = 0", "r1")
    world.write("""select gmonk.record_effect('good', '{}', '{"id": 9007199254740993}')""", "r1")
    (world.folder / "gmonk.config.mjs").write_text(f'{IMPORT}{COMPENSATIONS}console.log("loading")')
    world.env |= {"GMONK_CONFIG": "gmonk.config.mjs", "PATH": os.devnull}
    refused = world.cli("reverse-run", "r1", "--approve-compensations")
    assert refused.code == 1 and "Install Node.js" in refused.stderr
    assert world.snapshot() != world.initial

    world.env |= node.environment()
    answer = world.gmonk("reverse-run", "r1", "--approve-compensations")
    assert answer.applied == ["r1:1", "r1:2"] and world.snapshot() == world.initial
    assert json.dumps(answer.json["actions"][1]["compensation"]["args"]) == '{"id": 9007199254740993}'
