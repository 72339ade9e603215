"""Finding when a transaction committed on this server.

One that was replayed under a replication origin carries the origin's commit time, or 2000-01-01 if none was given, and
would expire at once. The stream names the origin only while that exists, so the time itself is what is judged.
"""

import struct
from datetime import datetime, timedelta

from gmonk.capture.batch import POSTGRES_EPOCH
from gmonk.capture.pgoutput import BODY

LEEWAY = 60_000_000  # in microseconds: a transaction reads the clock before it writes its commit record
_SENT, _COMMITTED = slice(BODY - 8, BODY), slice(BODY + 9, BODY + 17)
_times = struct.Struct(f"!{_SENT.start}xq9xq").unpack_from


class CommitTimes:
    """Times are in microseconds since 2000-01-01, by the server's clock."""

    def __init__(self, latest: datetime) -> None:
        # No later commit on this server is dated much before this.
        self._latest = (latest - POSTGRES_EPOCH) // timedelta(microseconds=1)

    def localised(self, begin: bytes) -> bytes:
        """The BEGIN message. A commit time that cannot be this server's gives way to the time at which it was sent."""
        sent, committed = _times(begin)
        if self._latest - LEEWAY <= committed <= sent:
            if committed > self._latest:
                self._latest = committed
            return begin
        self._latest = min(self._latest, sent)  # the clock may have been set back
        return begin[: _COMMITTED.start] + begin[_SENT] + begin[_COMMITTED.stop :]
