"""Grouping a transaction's writes into actions, each in its run."""

from datetime import datetime, timedelta

from gmonk.capture.batch import Batch, CapturedAction
from gmonk.capture.markers import Writer
from gmonk.journal.agents import IDLE_MINUTES, generated_run_id

AgentRun = tuple[str, datetime | None]  # the run, and its last write if it expires


class Runs:
    def __init__(self, agent_runs: dict[str, AgentRun]) -> None:
        self._agent_runs = agent_runs

    def start(self, batch: Batch, role: str, run: str | None) -> None:
        """`agent start`; with no run, `agent remove`."""
        self._agent_runs.pop(role, None)
        batch.agent_runs[role] = None
        if run is not None:
            batch.agent_runs[role] = self._agent_runs[role] = (run, None)

    def action(
        self, batch: Batch, pos: int, writer: Writer, kind: str, at: datetime, xid: int | None
    ) -> CapturedAction:
        return CapturedAction(pos, writer, writer.run or self._default_run(batch, writer.role, at), kind, at, xid, pos)

    def _default_run(self, batch: Batch, role: str, at: datetime) -> str:
        run, last_at = self._agent_runs.get(role, (None, at))
        if run is None or (last_at and at - last_at > timedelta(minutes=IDLE_MINUTES)):
            run = generated_run_id(role, at)
        if last_at:
            batch.agent_runs[role] = self._agent_runs[role] = (run, at)
        return run
