"""What the graph needs to know about tables besides their rows: names over time, and constraints."""

import re
from collections import defaultdict
from functools import cached_property

from gmonk.analysis import EVERYTHING, Read, TableName
from gmonk.graph.key_dependencies import ForeignKeyTaints
from gmonk.journal.foreign_keys import foreign_keys, neighbours
from gmonk.journal.reader import Journal

GENERATED = """
SELECT r.id, attname, pg_get_expr(adbin, adrelid)
FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
JOIN gmonk.relation r ON r.relid = adrelid::regclass WHERE attgenerated <> ''"""

_words = re.compile(r'"((?:[^"]|"")+)"|([^\W\d][\w$]*)').findall


def words(text: str) -> set[str]:
    """The identifiers in some SQL, and anything else that looks like one."""
    return {plain.lower() or quoted.replace('""', '"') for quoted, plain in _words(text)}


class Catalog:
    """Each part is fetched when it is first needed."""

    def __init__(self, journal: Journal) -> None:
        self.conn, self._definitions = journal.conn, journal.timeline.definitions
        self.timelines, self.epoch = self._definitions.timelines, self._definitions.epoch

    def resolve(self, read: Read, home: str, pos: int) -> list[TableName]:
        """The tables and partitions that a read may have been of, in a statement that wrote to the schema `home`."""
        definitions = self._definitions
        if read is EVERYTHING:
            return [table for relation in list(self.timelines) if (table := definitions.table(relation, pos))]
        found = definitions.tables(read.schema, read.table, pos)
        found = [table for table in found if table.schema in (home, "public")] or found
        return found + [below for table in found for below in definitions.below(table, pos)]

    def names_of(self, relation: int) -> set[str]:
        """All by which a statement may have read the table."""
        family = {relation}.union(*(named.ancestors for named in self.timelines[relation]))
        return {named.table for member in family for named in self.timelines[member]}

    @cached_property
    def foreign_keys(self) -> list[ForeignKeyTaints]:
        return list(map(ForeignKeyTaints, foreign_keys(self.conn)))

    @cached_property
    def foreign_keys_of(self) -> dict[int, list[ForeignKeyTaints]]:
        found = defaultdict(list)
        for each in self.foreign_keys:
            for relation in {*each.key.children, *each.key.parents}:
                found[relation].append(each)
        return found

    @cached_property
    def neighbours(self) -> dict[int, set[int]]:
        return neighbours(each.key for each in self.foreign_keys)

    @cached_property
    def generated(self) -> dict[tuple[int, str], str]:
        """The expressions of generated columns."""
        return {(relation, name): expression for relation, name, expression in self.conn.execute(GENERATED)}
