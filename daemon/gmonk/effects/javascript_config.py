"""Turn what a JavaScript GMONK_CONFIG registers into declarations whose functions run in Node."""

import atexit
from functools import partial
from pathlib import Path
from typing import Any

from gmonk.effects import fields
from gmonk.effects.calls import Call, Outcome
from gmonk.effects.node_process import JavaScriptError, JavaScriptTimeoutError, NodeProcess
from gmonk.effects.registry import Compensation, Declarations
from gmonk.errors import GmonkError
from gmonk.settings import Executor

SUFFIXES = (".mjs", ".js", ".cjs", ".mts", ".ts")
LOAD_TIMEOUT = 30.0
COMPENSATE_TIMEOUT = 10.0
MAX_TIMEOUT = 86_400
_FUNCTION = {"function": True}
"""How Node reports a field that holds a function."""


class JavaScriptConfig:
    """Node is started again after a hang or a crash, so that one bad call does not hold back the other effects."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._node: NodeProcess | None = None
        self._hung: dict[str, JavaScriptTimeoutError] = {}
        atexit.register(self.close)

    def load(self) -> Declarations:
        _, registered = self._start()
        declarations = Declarations()
        for function, entries, declare in (
            ("registerCompensation", registered["compensations"], self._declare_compensation),
            ("registerCompensationExecutor", registered["executors"], self._declare_executor),
        ):
            for number, entry in enumerate(entries, 1):
                where = f"GMONK_CONFIG failed at {self._path}, call {number} of {function}"
                if not isinstance(entry, dict):
                    raise GmonkError(f'{where}: it takes one object, with "tool" and "compensate".')
                try:
                    declare(declarations, entry)
                except fields.BadFieldError as error:
                    raise GmonkError(f"{where}, {error}") from None
        return declarations

    def close(self) -> None:
        if self._node:
            self._node.close()
            self._node = None

    def _declare_compensation(self, declarations: Declarations, entry: dict[str, Any]) -> None:
        fields.refuse_unknown(entry, ("tool", "capturesFromResult", "capturesFromArgs", "compensate"))
        tool = fields.name(entry, "tool")
        _require_function(entry, "compensate")
        declarations.compensations[tool] = Compensation(tool, *fields.captures(entry), partial(self._compensate, tool))

    def _declare_executor(self, declarations: Declarations, entry: dict[str, Any]) -> None:
        fields.refuse_unknown(entry, ("tool", "executor", "timeout"))
        tool, timeout = fields.name(entry, "tool"), entry.get("timeout", Executor.timeout)
        _require_function(entry, "executor")
        if type(timeout) not in (int, float) or not 0 < timeout <= MAX_TIMEOUT:
            raise fields.BadFieldError("timeout", f"must be a number of seconds, up to {MAX_TIMEOUT}.")
        declarations.executors[tool] = partial(self._execute, timeout)

    def _compensate(self, tool: str, captured: dict[str, Any]) -> Call:
        if tool in self._hung:  # A plan with a hundred such effects is not to wait a hundred times.
            raise self._hung[tool]
        try:
            call = self._ask("compensate", tool, captured, COMPENSATE_TIMEOUT)
        except JavaScriptTimeoutError as error:
            self._hung[tool] = error
            raise
        if not isinstance(call, dict) or "tool" not in call or call.keys() - {"tool", "args", "idempotencyKey"}:
            raise JavaScriptError("it must return { tool, args, idempotencyKey }, and no other field")
        return Call.from_descriptor({"args": {}, "idempotencyKey": "", **call})

    def _execute(self, timeout: float, call: Call) -> Outcome:
        try:
            outcome = self._ask("execute", call.tool, call.descriptor(), timeout)
        except GmonkError as error:
            return Outcome(False, str(error))
        if not isinstance(outcome, dict) or not isinstance(outcome.get("ok"), bool):
            return Outcome(False, "the executor must return { ok: true } or { ok: false }")
        return Outcome(outcome["ok"], outcome.get("detail") or "", outcome.get("result"))

    def _ask(self, request: str, tool: str, argument: dict[str, Any], timeout: float) -> Any:
        node = self._node if self._node and self._node.is_running else self._start()[0]
        return node.ask({"request": request, "tool": tool, "argument": argument}, timeout)

    def _start(self) -> tuple[NodeProcess, Any]:
        self.close()
        try:
            self._node = NodeProcess(self._path)
            return self._node, self._node.ask({"request": "load"}, LOAD_TIMEOUT)
        except JavaScriptError as error:
            self.close()
            where = f"{self._path}, line {error.line}" if error.line else self._path
            raise GmonkError(f"GMONK_CONFIG failed at {where}: {error.finding}") from error


def _require_function(entry: dict[str, Any], field: str) -> None:
    if entry.get(field) != _FUNCTION:
        raise fields.BadFieldError(field, "must be a function.")
