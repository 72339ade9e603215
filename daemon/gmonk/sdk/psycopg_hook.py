"""Tag a psycopg connection's transactions in the round trips that they make anyway.

psycopg has no public hook at BEGIN. These classes extend the generators that its sync and async
connections share, which also run under the connection's own lock.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, nullcontext
from functools import cache
from typing import Any, cast

import psycopg
from psycopg import generators
from psycopg._connection_base import BaseConnection
from psycopg._cursor_base import BaseCursor
from psycopg._pipeline_base import BasePipeline
from psycopg.abc import PQGen
from psycopg.pq import ExecStatus, TransactionStatus

from gmonk.sdk import tagging
from gmonk.sdk.scope import Tag, current_tag


def attach(conn: psycopg.Connection[Any] | psycopg.AsyncConnection[Any]) -> None:
    if isinstance(conn, TaggingConnection):
        return
    blocks = _AsyncBlocks if isinstance(conn, psycopg.AsyncConnection) else _Blocks
    conn.cursor_factory = _extend(conn.cursor_factory, blocks, TaggingCursor)
    conn.__class__ = _extend(conn.__class__, TaggingConnection)
    cast(TaggingConnection, conn).tagged = tagging.SentTag()


def _extend(base: type, *mixins: type) -> Any:
    return _subclass((*mixins, base))


@cache
def _subclass(bases: tuple[type, ...]) -> type:
    return type(bases[-1].__name__, bases, {})


class TaggingConnection(BaseConnection[Any]):
    tagged: tagging.SentTag

    def _start_query(self) -> PQGen[None]:
        if self.pgconn.transaction_status == TransactionStatus.IDLE and not self._pipeline:
            self.tagged = tagging.SentTag()
        yield from super()._start_query()
        tag = current_tag()
        if self._pipeline:
            # A pipeline does not say where its transactions end, and another command in it costs no wait.
            if (tag or self.tagged.lacks(tag)) and self.pgconn.transaction_status != TransactionStatus.INERROR:
                yield from super()._exec_command(tagging.set_config(tag))
                self.tagged.carries(tag)
        elif self.pgconn.transaction_status == TransactionStatus.INTRANS and self.tagged.lacks(tag):
            yield from self._send(tagging.set_local(tag))
            self.tagged.carries(tag)

    def _exec_command(self, command: Any, *args: Any, **kwargs: Any) -> PQGen[Any]:
        text = command.decode("latin-1") if isinstance(command, bytes) else str(command)
        if text.startswith("BEGIN"):
            tag = None if self._pipeline else current_tag()
            self.tagged = tagging.SentTag(tag)
            if tag:
                return self._send(f"{text};{tagging.set_local(tag)}")
        self.tagged.ran(text)
        return super()._exec_command(command, *args, **kwargs)

    def _send(self, commands: str) -> PQGen[None]:
        self._check_connection_ok()
        self.pgconn.send_query(commands.encode(self.info.encoding))
        for result in (yield from generators.execute(self.pgconn)):
            if result.status == ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result, encoding=self.info.encoding)

    def autocommit_tag(self) -> Tag | None:
        """The tag, if the next statement will be a transaction of its own."""
        idle = self.autocommit and self.pgconn.transaction_status == TransactionStatus.IDLE and not self._pipeline
        return current_tag() if idle else None


class TaggingCursor(BaseCursor[TaggingConnection, Any]):
    def _maybe_prepare_gen(self, pgq: Any, *, prepare: bool | None = None, binary: bool | None = None) -> PQGen[None]:
        conn = self._conn
        tag = conn.autocommit_tag()
        text = pgq.query.decode("latin-1")
        if tag is None or tagging.stands_alone(text):
            yield from super()._maybe_prepare_gen(pgq, prepare=prepare, binary=binary)
        elif tagging.is_script(text) and not (pgq.params or binary or self.format):
            pgq.query = tagging.set_local(tag).encode(conn.info.encoding) + pgq.query
            conn.tagged.carries(tag)
            yield from super()._maybe_prepare_gen(pgq, prepare=False, binary=binary)
            self._set_results(self._results[tagging.SET_LOCAL_RESULTS :] or self._results)
        else:
            yield from self._behind_tag(super()._maybe_prepare_gen(pgq, prepare=prepare, binary=binary))
        conn.tagged.ran(text)

    def _behind_tag(self, statement: PQGen[None]) -> PQGen[None]:
        """Commands in one pipeline share a transaction and a round trip."""
        conn = self._conn
        conn._pipeline = pipeline = BasePipeline(conn)
        try:
            yield from pipeline._enter_gen()
            yield from conn._start_query()
            yield from statement
            # Not _exit_gen: PgBouncer gives its Flush after the Sync a server connection, and never takes that back.
            pipeline._enqueue_sync()
            try:
                yield from pipeline._communicate_gen()
            finally:
                yield from pipeline._fetch_gen(flush=False)
        finally:
            conn._pipeline = None
            pipeline._exit(None)


def _transaction_if_needed(conn: Any) -> Any:
    """COPY and stream() cannot be pipelined."""
    return conn.transaction() if conn.autocommit_tag() else nullcontext()


class _Blocks:
    connection: Any

    @contextmanager
    def copy(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        with _transaction_if_needed(self.connection), cast(Any, super()).copy(*args, **kwargs) as copy:
            yield copy

    def stream(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        with _transaction_if_needed(self.connection):
            yield from cast(Any, super()).stream(*args, **kwargs)


class _AsyncBlocks:
    connection: Any

    @asynccontextmanager
    async def copy(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with _transaction_if_needed(self.connection), cast(Any, super()).copy(*args, **kwargs) as copy:
            yield copy

    async def stream(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        rows = cast(Any, super()).stream(*args, **kwargs)
        async with _transaction_if_needed(self.connection), aclosing(rows):
            async for row in rows:
                yield row
