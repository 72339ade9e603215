"""Reading an action's statements and row changes for `show` and the report, at a cost that follows what is shown."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from gmonk.database import Connection
from gmonk.journal.naming import Values

_SDK_PREFIX = re.compile(r"\A(?:SET LOCAL gmonk\.\w+ TO +(?:DEFAULT|E?'(?>[^']|'')*+');)+\s*")

ACTIONS = """
SELECT a.id, v.seq, v.kind, v.label, v.role, v.committed_at, v.undone, v.changes, v.rows_removed, v.tables,
       v.statements,
       (SELECT jsonb_build_array(e.tool, e.args, e.result, e.state) FROM gmonk.effect e WHERE e.action = a.id),
       ARRAY(SELECT s.shown FROM gmonk.event e JOIN gmonk.schema_change s ON s.id = e.ref
             WHERE e.pos BETWEEN a.id AND a.last_pos AND e.kind = 'schema' ORDER BY e.pos),
       ARRAY(SELECT DISTINCT format('%%I.%%I', l.schema_name, l.table_name) FROM gmonk.event e
             JOIN gmonk.relation t ON t.id = e.relation JOIN gmonk.layout l ON l.id = t.layout
             WHERE e.pos BETWEEN a.id AND a.last_pos AND e.kind = 'uncaptured')
FROM gmonk.action a JOIN gmonk.run r ON r.id = a.run,
     LATERAL (SELECT * FROM gmonk.actions WHERE run_id = r.run_id AND seq = a.seq OFFSET 0) v
WHERE a.id = ANY (%s::bigint[])"""

CHANGES = """
SELECT a.id, c.pos, l.names, format('%%I.%%I', l.schema_name, l.table_name),
       CASE c.kind WHEN 'i' THEN 'insert' WHEN 'u' THEN 'update' ELSE 'delete' END,
       gmonk.image_json(l.names, coalesce(c.before, c.after), NULL, nullif(l.key, '{}')),
       gmonk.image_json(l.names, c.before), gmonk.image_json(l.names, c.after, c.before),
       CASE WHEN c.kind = 'u' THEN gmonk.ops_json(l.names, c.ops, c.after) END
FROM gmonk.action a,
     LATERAL ((SELECT * FROM gmonk.change WHERE pos BETWEEN a.id AND a.last_pos AND kind <> 'n' ORDER BY pos LIMIT %s)
              UNION SELECT * FROM gmonk.change WHERE pos = ANY (%s::bigint[]) AND pos BETWEEN a.id AND a.last_pos
                    AND kind <> 'n') c
     JOIN gmonk.layout l ON l.id = c.layout
WHERE a.id = ANY (%s::bigint[]) ORDER BY c.pos"""

TABLE_TOTALS = """
SELECT gmonk.table_name(relation), sum(inserts)::bigint, sum(updates)::bigint, sum(deletes)::bigint,
       sum(removed)::bigint
FROM (SELECT c.relation, count(*) FILTER (WHERE c.kind = 'i') AS inserts,
             count(*) FILTER (WHERE c.kind = 'u') AS updates,
             count(*) FILTER (WHERE c.kind = 'd') AS deletes, 0 AS removed
      FROM gmonk.run r JOIN gmonk.action a ON a.run = r.id,
           LATERAL (SELECT relation, kind FROM gmonk.change WHERE pos BETWEEN a.id AND a.last_pos OFFSET 0) c
      WHERE r.run_id = %(run)s AND c.kind <> 'n' GROUP BY 1
      UNION ALL
      SELECT m.relation, 0, 0, 0, m.rows FROM gmonk.removal m, gmonk.action_at(m.pos) a JOIN gmonk.run r ON r.id = a.run
      WHERE r.run_id = %(run)s AND m.rows > 0) c
GROUP BY 1 ORDER BY sum(inserts + updates + deletes + removed) DESC, 1"""


@dataclass(frozen=True)
class TableTotal:
    table: str
    inserts: int
    updates: int
    deletes: int
    rows_removed: int  # by TRUNCATE and DROP


@dataclass(frozen=True)
class RowChange:
    pos: int
    table: str
    kind: str
    key: Values
    before: Values | None
    after: Values | None
    ops: dict[str, str]


@dataclass(frozen=True)
class EffectDetail:
    tool: str
    args: Any
    captured: Any
    state: str


@dataclass(frozen=True)
class ActionDetail:
    seq: int
    kind: str
    label: str | None
    role: str
    committed_at: datetime
    undone: bool
    changes: int
    rows_removed: int  # by TRUNCATE and DROP
    tables: list[str]
    statements: list[str]
    effect: EffectDetail | None
    schema_changes: list[str]
    uncaptured: list[str]  # tables that it wrote and that are not covered
    rows: list[RowChange]
    rows_left_out: int

    @property
    def title(self) -> str:
        """The best short answer to what it did."""
        tool = self.effect.tool if self.effect else None
        return next(filter(None, (self.label, tool, *self.schema_changes, *self.statements, *self.tables)), "").strip()


def without_tag(statement: str) -> str:
    return _SDK_PREFIX.sub("", statement)


def describe(
    conn: Connection, action_ids: Sequence[int], most_rows: int, also: Sequence[int] = ()
) -> list[ActionDetail]:
    """In the order given, each with its first `most_rows` changes and those at the positions in `also`."""
    rows = defaultdict(list)
    changes = conn.execute(CHANGES, [most_rows, list(also), list(action_ids)])
    for action, pos, names, table, kind, *images, ops in changes:
        key, before, after = (_in_order(names, image) for image in images)
        rows[action].append(RowChange(pos, table, kind, key or {}, before, after, ops or {}))
    found = {}
    for row in conn.execute(ACTIONS, [list(action_ids)]):
        action, seq, kind, label, role, at, undone, total, removed, tables, texts, effect, schema, uncaptured = row
        found[action] = ActionDetail(
            *(seq, kind, label, role, at, undone, total, removed, tables),
            statements=list(dict.fromkeys(map(without_tag, texts))),
            effect=effect and EffectDetail(*effect),
            schema_changes=[without_tag(text) for text in schema],
            uncaptured=uncaptured,
            rows=rows[action],
            rows_left_out=total - len(rows[action]) if len(rows[action]) >= most_rows else 0,
        )
    return [found[action] for action in action_ids if action in found]


def table_totals(conn: Connection, run: str) -> list[TableTotal]:
    """The most written first. This alone reads all of a run's changes."""
    return [TableTotal(*row) for row in conn.execute(TABLE_TOTALS, {"run": run})]


def _in_order(names: list[str], image: Values | None) -> Values | None:
    """jsonb sorts its keys by length, and people know a table by the order of its columns."""
    return None if image is None else {name: image[name] for name in names if name in image}
