"""Parsing the times and ages that a person types, such as `15m` or `14:00`."""

import re
from datetime import datetime

import psycopg

from gmonk.database import Connection
from gmonk.errors import UsageError

_UNIT = r"\d+(\.\d+)?\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?|mons?|months?|y|years?)"
_age = re.compile(rf"\s*(?P<age>({_UNIT}\s*)+)(ago\s*)?", re.IGNORECASE).fullmatch


def moment(conn: Connection, text: str) -> datetime:
    """An age such as `15m`, or whatever PostgreSQL takes for a timestamptz in the user's own time zone."""
    try:
        with conn.transaction(force_rollback=True):
            # The connection is pinned to UTC, but `14:00` must mean what it means in the user's psql.
            conn.execute("SET LOCAL TimeZone TO DEFAULT; SET LOCAL DateStyle TO DEFAULT")
            if found := _age(text):
                value, query = found["age"], "SELECT statement_timestamp() - %s::text::interval"
            else:
                value = f"today {text}" if re.match(r"\s*\d\d?:\d\d[^-/]*(-[\d:]+)?$", text) else text
                query = "SELECT %s::text::timestamptz"
            # Binary, because the driver cannot read every DateStyle. The bounds give `infinity` a datetime.
            bounded = f"SELECT greatest(least(t, '9999-01-01Z'), '0002-01-01Z') FROM ({query}) q (t)"
            when: datetime = conn.execute(bounded, [value], binary=True).fetchall()[0][0]
            return when
    except psycopg.DataError:
        raise UsageError(
            f"{text!r} is not a time. Give an age such as 15m, 2h or 3d, or a time such as '2025-03-01 14:00'."
        ) from None
