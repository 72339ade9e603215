"""Erasing one row's history, and blocking every action that could be misjudged without it."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import psycopg
from psycopg.rows import class_row
from psycopg.types.json import Jsonb

from gmonk.database import Connection, scalar
from gmonk.journal.spans import literal
from gmonk.retention import audit, sweep
from gmonk.retention.handover import Loss, give_up, runs_of, without_adoptions
from gmonk.retention.subject import Subject
from gmonk.sqlparse.lexer import redact

ERASED = "the history of a row that it wrote or relies on was erased"

# A value is given away by its longest word. Short ones, unless they name the row, would match most statements.
FIND = r"""
WITH change AS MATERIALIZED (SELECT * FROM gmonk.changes_of_row(%(relation)s, %(wanted)s)),
cell AS MATERIALIZED (
    SELECT c.pos, base IS NULL AS whole, id, value
    FROM change c, LATERAL (SELECT column_ids FROM gmonk.layout WHERE id = c.layout) l,
         LATERAL (VALUES (c.before, NULL), (c.after, c.before)) i (image, base),
         jsonb_each_text(gmonk.image_json(l.column_ids::text[], image, base)) u (id, value)),
by_key (key, last) AS (SELECT k, max(pos) FROM change, unnest(ARRAY[key, moved]) k WHERE k IS NOT NULL GROUP BY k),
earlier AS (  -- the row may have come from another partition, where its changes stay
    SELECT pos FROM (SELECT DISTINCT key FROM change WHERE kind = 'i') k, gmonk.siblings(%(relation)s) sibling,
                    gmonk.row_positions(sibling, k.key))
SELECT ARRAY(SELECT pos FROM change) AS positions,
       ARRAY(SELECT DISTINCT holder FROM gmonk.statement, unnest(ARRAY[source, query_source]) holder
             WHERE id IN (SELECT statement FROM change) AND holder IS NOT NULL) AS sources,
       ARRAY(SELECT DISTINCT xid::bigint & 4294967295
             FROM (TABLE change UNION ALL SELECT * FROM gmonk.changes_at(ARRAY(TABLE earlier))) c) AS xids,
       ARRAY(SELECT action FROM (SELECT array_agg(%(relation)s::integer), array_agg(key), array_agg(last) FROM by_key
                                 HAVING count(*) > 0) l (r, k, p), gmonk.actions_needing('{}', r, k, p)) AS actions,
       ARRAY(SELECT DISTINCT jsonb_object_agg(id, value) FROM cell WHERE %(wanted)s ? id GROUP BY pos, whole) AS keys,
       ARRAY(SELECT word FROM cell, LATERAL (SELECT w FROM regexp_split_to_table(left(value, 200), '\W+') w
                                             ORDER BY length(w) DESC LIMIT 1) longest (word)
             WHERE length(word) > 4 GROUP BY word ORDER BY length(word) DESC LIMIT 10000) AS words"""
# A string of several statements is stored whole, and one that matched no row is stored too.
STRAY_STATEMENTS = r"""
SELECT id, text, id = ANY (%(own)s::bigint[]) FROM gmonk.statement t
LEFT JOIN (SELECT DISTINCT source FROM gmonk.statement WHERE id IN (SELECT gmonk.statements_of_changes())) u
       ON u.source = id
WHERE id = ANY (%(own)s::bigint[])
   OR EXISTS (SELECT FROM unnest(%(tables)s::text[]) name WHERE strpos(lower(text), lower(name)) > 0)
  AND (text ~ ';\s*\S' OR u.source IS NULL)"""
DELETE = "SELECT gmonk.delete_changes(%s, %b::bigint[])"
RECORDS = "SELECT * FROM gmonk.erase_records(%s, %s::jsonb[], %s)"


@dataclass(frozen=True)
class Found:
    """The row's traces in one table."""

    positions: list[int]
    sources: list[int]  # the statement texts that wrote it
    xids: list[int]
    actions: list[int]
    keys: list[dict[str, str | None]]  # by column id
    words: list[str]


@dataclass
class Erased:
    table: str
    changes: int = 0
    statements: int = 0  # texts that lost their literals
    saved_rows: int = 0
    audit_entries: int = 0
    blocked_runs: tuple[str, ...] = ()


def preview(conn: Connection, table: str, subjects: Sequence[Subject]) -> Erased:
    done = Erased(table)
    with without_adoptions(conn), conn.transaction():
        for subject in subjects:
            found = _find(conn, subject)
            done.changes += len(found.positions)
            _note_blocked(conn, done, Loss(subject.relation, found.actions))
            _scrub(conn, done, subject, found)
        raise psycopg.Rollback
    return done


def erase(conn: Connection, table: str, subjects: Sequence[Subject]) -> Erased:
    """Call it inside `alone`. The changes lead to all else and go last, so an interrupted erase can be repeated."""
    done = Erased(table)
    with without_adoptions(conn):
        audit.record(conn, "erase", "begun", table=table)  # never the key, which may be what is to be forgotten
        for subject in subjects:
            # A reversal that was under way during the first pass has written the row's values anew.
            if _erase_once(conn, done, subject):
                _erase_once(conn, done, subject)
    sweep.large_values(conn)
    audit.record(conn, "erase", "erased", **asdict(done))
    return done


def _erase_once(conn: Connection, done: Erased, subject: Subject) -> bool:
    found = _find(conn, subject)
    if found.positions:
        loss = Loss(subject.relation, found.actions, found.xids, max(found.positions))
        give_up(conn, [loss], ERASED)
        _note_blocked(conn, done, loss)
    with conn.transaction():
        _scrub(conn, done, subject, found)
        done.changes += scalar(conn, DELETE, subject.relation, found.positions)
    return bool(found.positions)


def _find(conn: Connection, subject: Subject) -> Found:
    cursor = conn.cursor(row_factory=class_row(Found))
    return cursor.execute(FIND, {"relation": subject.relation, "wanted": Jsonb(subject.wanted)}).fetchall()[0]


def _note_blocked(conn: Connection, done: Erased, loss: Loss) -> None:
    done.blocked_runs = tuple(sorted({*done.blocked_runs, *runs_of(conn, [loss])}))


def _scrub(conn: Connection, done: Erased, subject: Subject, found: Found) -> None:
    keys = [subject.wanted, *found.keys]
    words = {max(re.split(r"\W+", value), key=len) for key in keys for value in key.values() if value} - {""}
    words.update(found.words)
    with conn.cursor("gmonk_erase") as statements:
        statements.execute(STRAY_STATEMENTS, {"own": literal(found.sources), "tables": subject.table_names})
        for id, text, wrote_it in statements:
            if (wrote_it or words.intersection(re.split(r"\W+", text))) and (kept := redact(text)) != text:
                conn.execute("UPDATE gmonk.statement SET text = %s WHERE id = %s", [kept, id])
                done.statements += 1
    named = [Jsonb(key) for key in subject.named(keys)]
    saved_rows, audit_entries = conn.execute(RECORDS, [subject.relation, named, list(words)]).fetchall()[0]
    done.saved_rows += saved_rows
    done.audit_entries += audit_entries
