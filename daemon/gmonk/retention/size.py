"""The untagged history's size against its limit, and whose evidence would have to go."""

from dataclasses import dataclass

from gmonk.database import Connection, scalar
from gmonk.retention.handover import Loss
from gmonk.settings import Retention

ALERT_AT = 0.8  # of the limit, taken by evidence
PRUNE_TO = 0.9  # so that a full journal is not pruned again at once

# The hottest rows go first, and each row's oldest changes first, so that the fewest and oldest actions suffer.
# Rows that keep changing their key, as all do that have none, count as one for each table.
HOTTEST = """
WITH evidence AS (
    SELECT *, sum(bytes) OVER (PARTITION BY relation, subject IS NULL, CASE WHEN NOT moves THEN subject END) AS heat
    FROM gmonk.evidence(%(expired)s)
), lost AS (
    SELECT relation, subject, max(pos) AS last
    FROM (SELECT *, sum(bytes) OVER (ORDER BY heat, pos DESC) AS held FROM evidence) e
    WHERE held > %(room)s GROUP BY 1, 2)
SELECT n.relation, array_agg(n.action ORDER BY n.action)
FROM (SELECT array_agg(relation), array_agg(subject), array_agg(last) FROM lost HAVING count(*) > 0) l (r, s, p),
     gmonk.actions_needing(%(expired)s, l.r, l.s, l.p) n
GROUP BY 1 ORDER BY 1"""


@dataclass(frozen=True)
class Size:
    """In bytes. Statements and large values go with the changes that refer to them, so each change carries a share."""

    changes: int
    texts: int
    limit: int
    saved: int  # by untagged schema changes, which gmonk.retention.untagged_ddl removes

    @property
    def total(self) -> int:
        return self.changes + self.texts + self.saved

    @property
    def is_over(self) -> bool:
        return self.total > self.limit

    @property
    def weight(self) -> float:
        return (self.changes + self.texts) / self.changes if self.changes else 1

    def share_to_free(self, evidence: int) -> float:
        """How much of what is no evidence has to go."""
        removable = max(self.changes + self.texts - evidence, 1)
        return min(1, (self.total - PRUNE_TO * self.limit) / removable) if self.is_over else 0


@dataclass(frozen=True)
class Pressure:
    size_bytes: int  # of the untagged history
    limit_bytes: int
    runs_at_risk: list[str]


def stored_settings(conn: Connection) -> Retention:
    return Retention(**scalar(conn, "SELECT gmonk.setting('retention')") or {})


def pressure(conn: Connection) -> Pressure:
    """It reads only a sample of the journal, and the alert that the last round of pruning left."""
    now = measure(conn, stored_settings(conn).limit_bytes)
    at_risk = scalar(conn, "SELECT runs_at_risk FROM gmonk.pressure WHERE evidence_bytes > %s", ALERT_AT * now.limit)
    return Pressure(now.total, now.limit, at_risk or [])


def measure(conn: Connection, limit: int, expired: str = "{}") -> Size:
    changes, texts = conn.execute("SELECT * FROM gmonk.untagged_size(%s)", [expired]).fetchall()[0]
    saved = scalar(conn, "SELECT coalesce(sum(bytes), 0)::bigint FROM gmonk.untagged_schema_changes()")
    return Size(changes, texts, limit, saved)


def evidence_bytes(conn: Connection, size: Size, expired: str = "{}") -> int:
    return round(size.weight * int(scalar(conn, "SELECT coalesce(sum(bytes), 0) FROM gmonk.evidence(%s)", expired)))


def losses(conn: Connection, size: Size, share: float, expired: str = "{}") -> list[Loss]:
    """Who is blocked if evidence may take only this share of the limit."""
    params = {"expired": expired, "room": share * size.limit / size.weight}
    return [Loss(*row) for row in conn.execute(HOTTEST, params)]
