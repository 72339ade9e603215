"""What the graph needs to know about tables besides their rows: names over time, constraints, views and functions."""

import re
from bisect import bisect_left
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from gmonk.database import Connection
from gmonk.graph.watches import ForeignKey

NAMES = """
SELECT e.pos, l.id, l.relation, l.schema_name, l.table_name, l.ancestors
FROM gmonk.event e JOIN gmonk.layout l ON l.id = e.ref WHERE e.kind = 'layout' ORDER BY e.pos"""
_LEAVES = """ARRAY(SELECT id FROM gmonk.relation
                   WHERE relid = ANY ({0}::regclass || ARRAY(SELECT relid FROM pg_partition_tree({0}))))"""
_COLUMNS = """ARRAY(SELECT attname::text FROM unnest({1}) WITH ORDINALITY u (attnum, n) JOIN pg_attribute USING (attnum)
                    WHERE attrelid = {0} ORDER BY n)"""
FOREIGN_KEYS = f"""
SELECT {_LEAVES.format("conrelid")}, {_COLUMNS.format("conrelid", "conkey")},
       {_LEAVES.format("confrelid")}, {_COLUMNS.format("confrelid", "confkey")}, confrelid::regclass::text
FROM pg_constraint WHERE contype = 'f' AND conparentid = 0"""
_USERS = "n.nspname !~ '^(pg_|information_schema$|gmonk$)'"
VIEWS = f"""SELECT relname, nspname, c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE relkind = 'v' AND {_USERS}"""
FUNCTIONS = f"""
SELECT proname, string_agg(coalesce(pg_get_function_sqlbody(p.oid), prosrc), ';')
FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace JOIN pg_language l ON l.oid = prolang
WHERE {_USERS} AND prokind = 'f' AND lanname NOT IN ('c', 'internal') AND prorettype <> 'trigger'::regtype
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = p.tableoid AND objid = p.oid AND deptype = 'e')
GROUP BY 1"""
GENERATED = """
SELECT r.id, attname, pg_get_expr(adbin, adrelid)
FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
JOIN gmonk.relation r ON r.relid = adrelid::regclass WHERE attgenerated <> ''"""

_words = re.compile(r'"((?:[^"]|"")+)"|([^\W\d][\w$]*)').findall


def words(text: str) -> set[str]:
    """The identifiers in some SQL, and anything else that looks like one."""
    return {plain.lower() or quoted.replace('""', '"') for quoted, plain in _words(text)}


class Named(NamedTuple):
    """A table's name and layout from a position on."""

    pos: int
    layout: int
    relation: int
    schema: str
    table: str
    ancestors: list[int]


class Catalog:
    """Each part is fetched when it is first needed."""

    def __init__(self, conn: Connection) -> None:
        self.conn = conn
        self.timelines: dict[int, list[Named]] = defaultdict(list)
        self._by_name: dict[str, set[int]] = defaultdict(set)
        self._descendants: dict[int, set[int]] = defaultdict(set)
        self._epochs: list[int] = []
        for named in map(Named._make, conn.execute(NAMES)):
            self._epochs.append(named.pos)
            self.timelines[named.relation].append(named)
            self._by_name[named.table].add(named.relation)
            for ancestor in named.ancestors:
                self._descendants[ancestor].add(named.relation)

    def epoch(self, pos: int) -> int:
        """Names mean the same at positions of one epoch."""
        return bisect_left(self._epochs, pos)

    def at(self, relation: int, pos: int) -> Named | None:
        return next((named for named in reversed(self.timelines[relation]) if named.pos < pos), None)

    def resolve(self, schema: str | None, table: str, home: str, pos: int) -> list[Named]:
        """The tables and partitions that a name may have meant, in a statement that wrote to the schema `home`."""
        known = (self.at(relation, pos) for relation in self._by_name.get(table, ()))
        found = [named for named in known if named and named.table == table and schema in (None, named.schema)]
        found = [named for named in found if named.schema in (home, "public")] or found
        below = (self.at(child, pos) for named in found for child in self._descendants.get(named.relation, ()))
        return found + [named for named in below if named]

    def names_of(self, relation: int) -> set[str]:
        """All by which a statement may have read the table."""
        family = {relation}.union(*(named.ancestors for named in self.timelines[relation]))
        return {named.table for member in family for named in self.timelines[member]}

    @cached_property
    def foreign_keys(self) -> dict[int, list[ForeignKey]]:
        """By each table at either end."""
        found = defaultdict(list)
        for row in self.conn.execute(FOREIGN_KEYS):
            key = ForeignKey(*row)
            for relation in {*key.children, *key.parents}:
                found[relation].append(key)
        return found

    def neighbours(self, relation: int) -> set[int]:
        """The tables at the other end of its foreign keys."""
        keys = self.foreign_keys[relation]
        sides = (side for key in keys for side in ((key.children, key.parents), (key.parents, key.children)))
        return {other for near, far in sides if relation in near for other in far}

    @cached_property
    def views(self) -> dict[str, dict[str, int]]:
        """Their oids, by name and schema."""
        found: dict[str, dict[str, int]] = {}
        for name, schema, oid in self.conn.execute(VIEWS):
            found.setdefault(name, {})[schema] = oid
        return found

    @cached_property
    def functions(self) -> dict[str, str]:
        """The bodies of the user's functions, by name."""
        return dict(self.conn.execute(FUNCTIONS).fetchall())

    @cached_property
    def generated(self) -> dict[tuple[int, str], str]:
        """The expressions of generated columns."""
        return {(relation, name): expression for relation, name, expression in self.conn.execute(GENERATED)}
