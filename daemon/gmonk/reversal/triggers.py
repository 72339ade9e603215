"""What the user's triggers take from a row. A replay does not fire them, so their work must not depend on a repair."""

import re
from collections.abc import Mapping, Set
from enum import IntEnum
from typing import NamedTuple

from gmonk.database import Connection
from gmonk.graph.catalog import words

TRIGGERS = """
SELECT tgname::text, concat(CASE WHEN tgtype & 4 > 0 THEN 'i' END, CASE WHEN tgtype & 8 > 0 THEN 'd' END,
                            CASE WHEN tgtype & 16 > 0 THEN 'u' END),
       ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = tgrelid AND attnum = ANY (tgattr)),
       concat(substring(pg_get_triggerdef(t.oid) FROM ' FOR EACH .*'), ';', prosrc),
       lanname <> 'plpgsql' OR tgoldtable IS NOT NULL OR tgnewtable IS NOT NULL
FROM gmonk.relation r, pg_trigger t JOIN pg_proc p ON p.oid = tgfoid JOIN pg_language l ON l.oid = prolang
WHERE r.id = %s AND (tgrelid = r.relid OR tgtype & 1 = 0 AND tgrelid IN (SELECT pg_partition_ancestors(r.relid)))
  AND (NOT tgisinternal OR lanname <> 'internal')  -- in version 14, a partition's copy of a trigger is internal
  AND tgenabled IN ('O', 'A') AND NOT gmonk.is_own_schema(pronamespace)"""

_FIELD = r'\s*\.\s*(?:"((?:[^"]|"")+)"|(\w+))'
_fields = re.compile(rf"\b(?:new|old)\b(?:{_FIELD})?", re.IGNORECASE).findall
_RETURNS = re.compile(r"\breturn\s+(?:new|old|coalesce\s*\(\s*(?:new|old)\s*,\s*(?:new|old)\s*\))\s*;|--[^\n]*", re.I)
# A difference or a comparison of the two rows, where no operator that binds tighter takes either side.
_CONTRAST = re.compile(
    r"(?:^|(?<=[(+,=])|(?<=\bif)|(?<=\band)|(?<=\bor))\s*"
    r"(?:new|old)\.(\w+|\*)\s*(-|<>|!=|is\s+distinct\s+from)\s*(?:new|old)\.\1"
    r"(?=\s*(?:[),;+]|$|(?:then|where|and|or)\b))",
    re.IGNORECASE,
)
_takes_all = re.compile(r"(?<!count\()\*|\bto_jsonb?\b|\brow_to_json\b|\bjsonb?_agg\b", re.IGNORECASE).search


class Gap(IntEnum):
    """How OLD and NEW stand to each other in a column, after a repair that changes it."""

    SAME = 0  # as far apart as they were
    ALIKE = 1  # unequal if and only if they were
    OTHER = 2


class Trigger(NamedTuple):
    name: str
    kinds: str
    watches: list[str]  # of UPDATE OF
    code: str
    unseen: bool  # it gets at the rows by other means than NEW and OLD

    def fires(self, kind: str, assigned: Set[str] | None) -> bool:
        ignored = kind == "u" and self.watches and assigned is not None and assigned.isdisjoint(self.watches)
        return kind in self.kinds and not ignored

    def uses(self, gaps: Mapping[str, Gap]) -> bool:
        if self.unseen:
            return bool(gaps and _takes_all(self.code)) or not gaps.keys().isdisjoint(words(self.code))
        return uses_row(self.code, gaps)


def triggers_on(conn: Connection, relation: int) -> list[Trigger]:
    return [Trigger(*row) for row in conn.execute(TRIGGERS, [relation])]


def uses_row(code: str, gaps: Mapping[str, Gap]) -> bool:
    """Whether trigger code could tell that these columns of its row have other values."""

    def contrast(found: re.Match[str]) -> str:
        gap = max(gaps.values(), default=Gap.SAME) if found[1] == "*" else gaps.get(found[1].lower(), Gap.SAME)
        return " " if gap <= (Gap.SAME if found[2] == "-" else Gap.ALIKE) else found[0]

    fields = _fields(_CONTRAST.sub(contrast, _RETURNS.sub(";", code)))
    names = (plain.lower() or quoted.replace('""', '"') for quoted, plain in fields)
    return any(name in gaps if name else gaps for name in names)
