"""The replication connection."""

import select
import struct
import time

import psycopg
from psycopg import sql

from gmonk.capture.pgoutput import LARGEST_ROW, shortened
from gmonk.database import Connection

_status = struct.Struct("!cQQQq?").pack
_keepalive = struct.Struct("!xQq?").unpack


class Stream:
    def __init__(self, conn: Connection, slot: str, publications: list[str], lsn: int, binary: bool) -> None:
        self._conn, self._encoding = conn.pgconn, conn.info.encoding
        self.is_bloated = False  # libpq never shrinks its buffer, which has held a message over LARGEST_ROW
        self.wal_end = lsn  # all that committed before this has been returned by `read`
        self.wal_end_at: int | None = None  # the server's clock when it said so
        self.reply_wanted = self._has_ended = False
        start = sql.SQL(
            "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names {}, messages 'true', binary {})"
        )
        position = sql.SQL(f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}")
        command = start.format(sql.Identifier(slot), position, ",".join(publications), str(binary).lower())
        result = self._conn.exec_(command.as_bytes(conn))
        if result.status != psycopg.pq.ExecStatus.COPY_BOTH:
            raise psycopg.errors.error_from_result(result, self._encoding)

    def read(self, most: int) -> tuple[list[bytes], int]:
        """The messages that have arrived, up to about `most` bytes of them, and their size.

        The server's error is raised only once all that came before it has been returned.
        """
        if self._has_ended:
            self._ended()
        conn, messages, total = self._conn, [], 0
        get, fresh = conn.get_copy_data, False
        while total < most:
            size, data = get(1)
            if size > 0:
                fresh = False
                if size > LARGEST_ROW:
                    message, self.is_bloated = shortened(memoryview(data)), True
                else:
                    message = data.tobytes()
                if message[0] == 119:  # w
                    messages.append(message)
                    total += size
                else:
                    self.wal_end, self.wal_end_at, wanted = _keepalive(message)
                    self.reply_wanted |= wanted
            elif size < 0:
                self._has_ended = True
                break
            elif fresh:
                break
            else:
                conn.consume_input()
                fresh = True
        return messages, total

    def _ended(self) -> None:
        result = self._conn.get_result()
        if result and result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(result, self._encoding)
        raise psycopg.OperationalError("the server ended the replication stream")

    def wait(self, seconds: float) -> None:
        select.select([self._conn.socket], [], [], seconds)

    def confirm(self, lsn: int) -> None:
        """Also asks where the server stands, which it does not say while it decodes WAL that has nothing to send."""
        if self._has_ended:
            return
        now = int((time.time() - 946_684_800) * 1e6)
        self._conn.put_copy_data(_status(b"r", lsn, lsn, lsn, now, not self.reply_wanted))
        self._conn.flush()
        self.reply_wanted = False
