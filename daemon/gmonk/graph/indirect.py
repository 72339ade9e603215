"""The tables behind a view, a function or a CREATE TABLE AS."""

import re
from collections.abc import Iterator
from dataclasses import replace

from gmonk.database import scalar
from gmonk.graph.catalog import Catalog, words
from gmonk.ops import Read, Shape
from gmonk.ops.expression import WHOLE_ROW
from gmonk.ops.lexer import split
from gmonk.ops.parser import Tree, names, parse
from gmonk.ops.statement import Template, analyse

DEEPEST = 20
_SINK = "gmonk_sink"
# With any of these, a row of the view may be made from rows that fail a test of its columns.
_MIXING = ("limitCount", "limitOffset", "distinctClause", "windowClause", "larg")

_calls = re.compile(r'("(?:[^"]|"")+"|[\w$]+)\s*\(').findall
_queries = re.compile(r"(?is)\b(?:select|perform|using|table|(?<!delete\s)from)\b[^;]*").findall
_query_of_create = re.compile(
    r"(?is).*?\bas\s+(\(*\s*(?:select|with)\b.*?)(?:\bwith\s+(?:no\s+)?data)?[;\s]*"
).fullmatch

Analysed = tuple[Shape, Template, dict[str, list[str]]]


class Indirect:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._definitions: dict[int, str] = {}
        self._views: dict[tuple[int, frozenset[str] | None], Analysed | None] = {}
        self._called: dict[str, list[Read]] = {}

    def expand(self, read: Read, depth: int = 0) -> Iterator[Read]:
        """The read itself, and those that it makes if it names a view."""
        yield read
        for schema, oid in self._catalog.views.get(read.table, {}).items() if depth < DEEPEST else ():
            if read.schema in (None, schema):
                for inner in self._through(oid, read):
                    yield from self.expand(inner, depth + 1)

    def _through(self, oid: int, outer: Read) -> Iterator[Read]:
        if oid not in self._definitions:
            self._definitions[oid] = scalar(self._catalog.conn, "SELECT pg_get_viewdef(%s::oid)", oid) or ""
        definition = self._definitions[oid]
        if (oid, outer.columns) not in self._views:
            self._views[oid, outer.columns] = _analyse(definition, outer.columns)
        analysed = self._views[oid, outer.columns]
        if analysed is None:
            yield from _loosely(definition)
        else:
            shape, template, plain = analysed
            aliases = [source.alias for source in template.sources]
            for alias, read in zip(aliases, shape.reads, strict=True):
                own = {
                    name: column[-1]
                    for name, column in plain.items()
                    if aliases.count(alias) == 1 and (column[-2:-1] == [alias] or len(column) == len(aliases) == 1)
                }
                pinned = {own[name]: values for name, values in outer.pinned.items() if name in own}
                joined = {own[name]: partner for name, partner in outer.joined.items() if name in own}
                yield replace(read, pinned={**read.pinned, **pinned}, joined=joined)
        yield from self.called_by(definition)

    def called_by(self, text: str) -> list[Read]:
        """What the user's functions that a text calls may read. Their arguments are unknown, so nothing is narrowed."""
        functions = self._catalog.functions
        if not functions:
            return []
        if text not in self._called:
            reads: list[Read] = []
            seen: set[str] = set()
            texts = [(split(text) or (text,))[0]]
            while texts:
                for name in (words(" ".join(_calls(texts.pop()))) & functions.keys()) - seen:
                    seen.add(name)
                    texts.append(functions[name])
                    reads += [Read(None, name, None), *_loosely(functions[name])]
            self._called[text] = reads
        return self._called[text]

    def of_code(self, text: str) -> list[Read]:
        """What a DO block, or the functions that a statement calls, may read."""
        skeleton = (split(text) or (text,))[0]
        block = skeleton.lstrip()[:2].lower() == "do"
        return [*_loosely(text), *self.called_by(text.replace("$", " "))] if block else self.called_by(text)

    def of_create(self, text: str) -> Iterator[Read]:
        """For CREATE TABLE AS, SELECT INTO and CREATE MATERIALIZED VIEW."""
        query = _query_of_create(text)
        analysed = _analyse(query[1], None) if query else None
        for read in (*(analysed[0].reads if analysed else _loosely(text)), *self.called_by(text)):
            yield from self.expand(read)


def _loosely(code: str) -> list[Read]:
    """For code that cannot be parsed: any word of a query may be a table, and any other its column."""
    reads = []
    for query in _queries(code):
        found = frozenset(words(query))
        whole = WHOLE_ROW in query.replace("(*)", "") or query[:5].lower() == "table"
        reads += [Read(None, word, None if whole else frozenset(words(code))) for word in sorted(found)]
    return reads


def _analyse(query: str, wanted: frozenset[str] | None) -> Analysed | None:
    """The shape of a query of which only these outputs are used, and the outputs that are plainly a column."""
    skeleton, literals = split(f"INSERT INTO {_SINK} {query.rstrip().rstrip(';')}") or ("", [])
    tree = parse(skeleton, literals) if skeleton else None
    if tree is None:
        return None
    select = tree["InsertStmt"]["selectStmt"]["SelectStmt"]
    plain: dict[str, list[str]] = {}
    if not any(key in select for key in _MIXING) and not re.search(r"(?i)\b(over|rollup|cube|grouping)\b", skeleton):
        outputs = [(_output_name(target["ResTarget"]), target) for target in select.get("targetList", [])]
        select["targetList"] = [target for name, target in outputs if wanted is None or name in (*wanted, None)]
        for name, target in outputs:
            if name and (column := target["ResTarget"]["val"].get("ColumnRef")):
                plain[name] = names(column["fields"])
    template = analyse(tree, "", _SINK, "i").template
    return (Shape(((template, literals),)), template, plain) if template else None


def _output_name(target: Tree) -> str | None:
    column = target["val"].get("ColumnRef")
    name: str | None = target.get("name") or (names(column["fields"])[-1] if column else None)
    return name
