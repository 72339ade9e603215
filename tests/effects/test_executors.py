import asyncio
import os
import time

import pytest

from gmonk import Call, Outcome
from gmonk.effects.executors import CommandExecutor, ExecutorRunner

CALL = Call("refund", {"charge": "$(date); ü"}, "k1")


def run(*command, timeout=10):
    return ExecutorRunner().call(CommandExecutor(command, timeout), CALL)


def test_a_command_gets_the_descriptor_on_standard_input():
    assert run("cat") == Outcome(True, result={"tool": "refund", "args": CALL.args, "idempotencyKey": "k1"})


def test_no_shell_reads_the_command():
    assert run("echo", "$HOME;") == Outcome(True, "$HOME;")


@pytest.mark.parametrize(
    ("command", "detail"),
    [
        (["sh", "-c", "echo declined >&2; exit 4"], "sh exited with status 4: declined"),
        (["echo", '{"ok": false, "detail": "too late"}'], "too late"),
        (["/no/such/program"], "FileNotFoundError: [Errno 2] No such file or directory: '/no/such/program'"),
    ],
)
def test_a_command_that_fails_says_why(command, detail):
    assert run(*command) == Outcome(False, detail)


def test_a_timeout_stops_the_commands_children_too(tmp_path):
    outcome = run("sh", "-c", f"(sleep 0.4; touch {tmp_path}/late) & wait", timeout=0.1)
    time.sleep(0.6)
    assert outcome == Outcome(False, "sh was stopped after 0.1 s")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("answer", [None, True, Outcome("no")])
def test_only_an_outcome_counts_as_success(answer):
    assert ExecutorRunner().call(lambda _: answer, CALL).ok is False


def test_what_an_executor_prints_goes_to_standard_error(capfd):
    def noisy(_):
        print("from python")
        os.system("echo from a child")
        return Outcome(True)

    ExecutorRunner().call(noisy, CALL)
    printed = capfd.readouterr()
    assert (printed.out, printed.err) == ("", "from python\nfrom a child\n")


def test_async_executors_share_one_event_loop():
    async def which_loop(_):
        return Outcome(True, result=asyncio.get_running_loop())

    with ExecutorRunner() as caller:
        first, second = caller.call(which_loop, CALL), caller.call(which_loop, CALL)
    assert first.ok
    assert first.result is second.result
