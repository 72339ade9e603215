import asyncio
import json
import sys
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters

from gmonk.effects.verdict import MASK
from gmonk.sdk.scope import Tag
from gmonk.wrap.mcp_calls import CallRecorder
from gmonk.wrap.mcp_tools import ToolPolicy
from tests.support import GMONK

SERVER = str(Path(__file__).with_name("shop_server.py"))
EFFECTS = "select tool, args, captured, state from gmonk.effects order by seq"


def client(world):
    arguments = ["mcp", "--run", "r1", "--", sys.executable, SERVER]
    env = world.env | {"SHOP_DSN": world.dsn}
    return Client(StdioServerParameters(command=GMONK, args=arguments, env=env, cwd=world.folder))


def test_a_real_client_and_server_work_through_the_proxy_and_the_run_is_undone(world):
    async def agent():
        async with client(world) as shop:
            assert len((await shop.list_tools()).tools) == 5
            assert (await shop.call_tool("restock", {"item": 1})).structured_content == {"result": 110}
            assert (await shop.call_tool("stock", {"item": 1})).structured_content == {"result": 110}
            await shop.call_tool("db_rename", {"item": 2})
            await shop.call_tool("charge", {"amount": 500, "api_key": "s3cr3t"})
            assert (await shop.call_tool("write_file", {"name": "a"})).is_error

    (world.start().folder / "gmonk.yaml").write_text("mcp: {ignore_tools: ['db_*'], effect_tools: [write_file]}")
    asyncio.run(agent())
    assert world.journal(EFFECTS) == [
        ("charge", {"amount": 500, "api_key": MASK}, {"id": "ch_1", "amount": 500}, "recorded"),
        ("write_file", {"name": "a"}, None, "call failed"),
    ]

    declared = [{"tool": "charge", "capturesFromResult": ["id"], "compensateWith": "refund"}]
    (world.folder / "gmonk.compensations.json").write_text(json.dumps(declared))
    undo = world.gmonk("reverse-run", "r1")
    assert undo.statuses == ["ready", "ready", "blocked", "blocked"]
    assert undo.json["actions"][2]["compensation"]["args"] == {"id": "ch_1"}
    assert world.snapshot() == world.initial
    assert "mcp.ignore_tools" not in undo.json["actions"][3]["reason"]  # the settings call it an effect


def test_a_call_whose_intent_cannot_be_stored_never_reaches_the_server(world):
    async def agent():
        async with client(world) as shop:
            await shop.list_tools()
            world.write("drop function gmonk.begin_effect")
            with pytest.raises(MCPError, match="charge was not called"):
                await shop.call_tool("charge", {"amount": 500, "api_key": ""})
            assert (await shop.call_tool("stock", {"item": 1})).structured_content == {"result": 100}

    world.start()
    asyncio.run(agent())
    assert not (world.folder / "charges").exists()


def test_lines_pass_unchanged_and_answers_find_their_calls(world):
    def call(number, name, **more):
        return {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": {"name": name, **more}}

    def answer(number, **result):
        return {"jsonrpc": "2.0", "id": number, "result": result}

    # The server is `cat`, so what the client sends as an answer comes back as the server's.
    messages = [
        [call(1, "first"), call("1", "second")],
        answer("1", content=[{"type": "text", "text": '{"id": 2}'}]),
        answer(1, content=[{"type": "text", "text": "sent ü"}]),
        call(2, "asks"),
        answer(2, resultType="input_required"),
        call(3, "never answered"),
    ]
    sent = "not json\n\n" + "".join(json.dumps(message, ensure_ascii=False) + "\n" for message in messages)
    done = world.start().cli("mcp", "--", "sh", "-c", "cat; exit 7", input=sent)
    assert (done.code, done.stdout) == (7, sent)
    assert world.journal(EFFECTS) == [
        ("first", {}, {"text": "sent ü"}, "recorded"),
        ("second", {}, {"id": 2}, "recorded"),
        ("asks", {}, None, "outcome unknown"),
        ("never answered", {}, None, "outcome unknown"),
    ]
    ((run_id,),) = world.query("select run_id from gmonk.runs")
    assert world.gmonk("reverse-plan", run_id).reasons.count("list it under mcp.ignore_tools") == 4


def test_a_call_resumed_with_the_users_input_is_one_effect(world):
    recorder = CallRecorder(Tag("r1", dsn=world.start().dsn), ToolPolicy([], [], []))
    recorder.request({"id": 1, "method": "tools/call", "params": {"name": "charge"}})
    recorder.response({"id": 1, "result": {"resultType": "input_required"}})
    recorder.request({"id": 2, "method": "tools/call", "params": {"name": "charge", "inputResponses": {}}})
    recorder.response({"id": 2, "result": {"structuredContent": {"id": "ch_1"}}})
    assert world.journal(EFFECTS) == [("charge", {}, {"id": "ch_1"}, "recorded")]
