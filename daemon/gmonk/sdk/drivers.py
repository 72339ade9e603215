"""`attach` picks the hook by the target's package, so that no driver is imported unless it is in use."""

from typing import Any, TypeVar

from gmonk.errors import UsageError

Target = TypeVar("Target")


def attach(target: Target) -> Target:
    """Make a psycopg, psycopg2 or asyncpg connection, or an SQLAlchemy engine, tag its transactions while in a run.

    Returns the target. Attaching twice does no harm, and outside a run nothing extra is sent.
    """
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(target).__mro__}
    unwrapped: Any = target
    if kinds & {("psycopg", "Connection"), ("psycopg", "AsyncConnection")}:
        from gmonk.sdk import psycopg_hook

        psycopg_hook.attach(unwrapped)
    elif ("psycopg2", "connection") in kinds:
        from gmonk.sdk import psycopg2_hook

        psycopg2_hook.attach(unwrapped)
    elif kinds & {("asyncpg", "Connection"), ("asyncpg", "PoolConnectionProxy")}:
        from gmonk.sdk import asyncpg_hook

        asyncpg_hook.attach(unwrapped)
    elif kinds & {("sqlalchemy", "Engine"), ("sqlalchemy", "AsyncEngine")}:
        _attach_engine(getattr(unwrapped, "sync_engine", unwrapped))
    else:
        raise UsageError(
            f"gmonk cannot attach a {type(target).__module__}.{type(target).__name__}. Give it a psycopg, psycopg2 or "
            "asyncpg connection or an SQLAlchemy engine. A psycopg pool takes configure=gmonk.attach (an async one "
            "gmonk.attach_async), an asyncpg pool init=gmonk.attach_async, and Django the app 'gmonk.sdk.django'. "
            "With a psycopg2 pool, attach what getconn() returns."
        )
    return target


async def attach_async(conn: object) -> None:
    """`attach` for the pools that await their callback."""
    attach(conn)


def _attach_engine(engine: Any) -> None:
    from sqlalchemy import event

    if engine.driver not in ("psycopg", "psycopg2", "asyncpg"):
        raise UsageError(
            f"gmonk cannot attach an engine that uses {engine.driver}. "
            "Use the driver psycopg, psycopg2 or asyncpg, or an agent role."
        )
    # Not "connect": the pool may hold connections already.
    event.listen(engine, "checkout", lambda _dbapi, record, _proxy: attach(record.driver_connection))
