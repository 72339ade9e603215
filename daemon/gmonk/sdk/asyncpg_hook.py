"""Tag an asyncpg connection's transactions.

Prepared statements and cursors bypass the connection's methods, so the hook sits on the protocol
object that they all use.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import asyncpg

from gmonk.sdk import tagging
from gmonk.sdk.scope import current_tag


def attach(conn: Any) -> None:
    conn = getattr(conn, "_con", conn)  # A pool lends out proxies.
    if not isinstance(conn._protocol, TaggingProtocol):
        conn._protocol = TaggingProtocol(conn._protocol)


class TaggingProtocol:
    def __init__(self, protocol: Any) -> None:
        self._protocol = protocol
        self._tagged = tagging.SentTag()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._protocol, name)

    async def query(self, query: str, timeout: float | None) -> Any:
        tag = current_tag()
        opening = not self._protocol.is_in_transaction()
        if opening:
            self._tagged = tagging.SentTag()
        sent, tags = query, self._tagged.lacks(tag) and not tagging.stands_alone(query)
        if tags:
            # In a failed transaction only a rollback may come first.
            tags = opening or not query.lstrip().upper().startswith("ROLLBACK")
            sent = tagging.set_local(tag) + query if tags else query
        elif tag and opening and query.startswith("BEGIN"):
            sent, tags = f"{query}\n;{tagging.set_local(tag)}", True
        result = await self._protocol.query(sent, timeout)
        if tags:
            self._tagged.carries(tag)
        self._tagged.ran(query)
        return result

    async def bind_execute(self, state: Any, *args: Any, **kwargs: Any) -> Any:
        async with self._tag(state.query, state):
            return await self._protocol.bind_execute(state, *args, **kwargs)

    async def bind_execute_many(self, state: Any, *args: Any, **kwargs: Any) -> Any:
        async with self._tag(state.query, state):
            return await self._protocol.bind_execute_many(state, *args, **kwargs)

    async def bind(self, state: Any, *args: Any) -> Any:
        async with self._tag(state.query, state):
            return await self._protocol.bind(state, *args)

    async def copy_in(self, query: str, *args: Any) -> Any:
        async with self._tag(query):
            return await self._protocol.copy_in(query, *args)

    async def copy_out(self, query: str, *args: Any) -> Any:
        async with self._tag(query):
            return await self._protocol.copy_out(query, *args)

    @asynccontextmanager
    async def _tag(self, query: str, state: Any = None) -> AsyncIterator[None]:
        """asyncpg cannot pipeline, so a statement outside a transaction is given one."""
        tag = current_tag()
        opening = not self._protocol.is_in_transaction()
        if opening:
            self._tagged = tagging.SentTag()
        if not self._tagged.lacks(tag) or tagging.stands_alone(query):
            yield
            self._tagged.ran(query)
            return
        if state is not None and not state.name:
            state.mark_unprepared()  # The simple query below destroys the unnamed statement.
        try:
            await self._protocol.query("BEGIN;" * opening + tagging.set_local(tag), None)
            self._tagged.carries(tag)
            yield
        except BaseException:
            if opening:
                with suppress(asyncpg.PostgresError, asyncpg.InterfaceError, OSError):
                    await self._protocol.query("ROLLBACK", None)
            raise
        if opening:
            await self._protocol.query("COMMIT", None)
