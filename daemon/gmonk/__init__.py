"""Undo for AI agents that write to PostgreSQL. This is the API for agents and for GMONK_CONFIG files."""

from gmonk.effects.calls import Call, Outcome
from gmonk.effects.registry import register_compensation, register_compensation_executor
from gmonk.errors import GmonkError, StoppedError
from gmonk.sdk.drivers import attach, attach_async
from gmonk.sdk.scope import Run, current_run, run, step
from gmonk.sdk.tools import tool

__all__ = [
    "Call",
    "GmonkError",
    "Outcome",
    "Run",
    "StoppedError",
    "attach",
    "attach_async",
    "current_run",
    "register_compensation",
    "register_compensation_executor",
    "run",
    "step",
    "tool",
]
