"""Telling the journal when a wrapped program runs, so that a gap in that time is known to be within its run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

import psycopg

from gmonk.database import connect_pooled, scalar


@contextmanager
def under_way(dsn: str, run_id: str) -> Iterator[UUID]:
    period = _write(dsn, "SELECT gmonk.begin_run_period(%s)", run_id)
    try:
        yield period
    finally:
        with suppress(psycopg.Error):  # a period that is left open only makes the run's plans more cautious
            _write(dsn, "SELECT gmonk.end_run_period(%s)", period)


def _write(dsn: str, statement: str, argument: object) -> Any:
    with connect_pooled(dsn) as conn:
        return scalar(conn, statement, argument)
