"""One statement of a function, view or caller: what it reads, calls, names and writes."""

from __future__ import annotations

from collections.abc import Set
from functools import cached_property
from typing import TYPE_CHECKING

from gmonk.analysis.survey import EVERYTHING, WRITERS, Read, Survey, calls_in
from gmonk.kinds import WRITE_KINDS
from gmonk.sqlparse.expression import WHOLE_ROW, descend
from gmonk.sqlparse.lexer import split
from gmonk.sqlparse.long_lists import with_short_lists
from gmonk.sqlparse.parser import Tree, names, parse, unwrap

if TYPE_CHECKING:
    from gmonk.analysis.code import Code
    from gmonk.analysis.routine import Routine

# With any of these, an output row may be made from rows that fail a test of its columns.
_MIXING = ("limitCount", "limitOffset", "distinctClause", "windowClause", "larg")
_BY_POSITION = ("sortClause", "groupClause")  # these may refer to an output, which is then used after all


class Query:
    def __init__(self, code: Code, text: str) -> None:
        self._code, self.text = code, text
        self._skeleton, self.literals = split(with_short_lists(text)) or ("", [])
        self._sources: dict[Set[str] | None, list[tuple[Read, dict[str, str]]]] = {}
        self.tree = self._parse()  # None if it cannot be read

    def _parse(self) -> Tree | None:
        return parse(self._skeleton.rstrip().rstrip(";"), self.literals) if self._skeleton else None

    @cached_property
    def _nodes(self) -> list[tuple[str, Tree]]:
        return list(descend(self.tree))

    @cached_property
    def names(self) -> set[tuple[str, ...]]:
        """Every dotted name that may be a variable, parameters too."""
        found = {tuple(names(body["fields"])) for kind, body in self._nodes if kind == "ColumnRef"}
        return found | {(f"${body.get('number')}",) for kind, body in self._nodes if kind == "ParamRef"}

    @property
    def outputs(self) -> list[str | None]:
        verb, body = unwrap(self.tree or {})
        return [output_name(target["ResTarget"]) for target in body.get("targetList", []) if verb == "SelectStmt"]

    @cached_property
    def kinds(self) -> frozenset[str]:
        """The kinds of row change that it makes itself."""
        verbs = {kind for kind, _ in self._nodes if kind in WRITERS}
        return frozenset(
            kind for verb in verbs for kind in WRITE_KINDS if verb in ("MergeStmt", f"{kind.name.title()}Stmt")
        )

    @cached_property
    def calls(self) -> list[list[Routine]]:
        """For each call of the user's code, the functions that it may mean."""
        if self.tree is None or any(kind in ("ExecuteStmt", "DoStmt") for kind, _ in self._nodes):
            return [self._code.routines("pg_temp", "")]
        called = (self._code.routines(schema, name) for schema, name, _ in calls_in(self._code, self.tree))
        return [routines for routines in called if routines]

    def reads_deciding(self, kind: str) -> list[Read]:
        """What may decide the writes of the functions that it calls, when it does not use their results itself."""
        verb, body = unwrap(self.tree or {})
        if not self.calls:
            return []
        if self.kinds or verb not in ("SelectStmt", "CallStmt"):
            return self.reads()
        outputs = [body, *(target["ResTarget"]["val"].get("FuncCall") for target in body.get("targetList", []))]
        reads = self.table_reads()
        for schema, name, call in calls_in(self._code, self.tree or {}):
            is_output = len(self.calls) == 1 or any(call is output for output in outputs)
            for routine in self._code.routines(schema, name):
                reads += routine.deciding(kind) if is_output else routine.reads
        return reads

    @cached_property
    def own_reads(self) -> list[Read]:
        """What a writer takes from the rows of its target, which decides whether it finds any, or fails."""
        tree = self._parse()
        verb, body = unwrap(tree or {})
        target = Survey(tree, self._code.has_column, body).target if tree and verb in WRITERS else None
        return list(self._code.expand(target.read(self.literals))) if target else []

    @cached_property
    def called_reads(self) -> list[Read]:
        return [read for routines in self.calls for routine in routines for read in routine.reads]

    def reads(self, wanted: Set[str] | None = None) -> list[Read]:
        """All that its result may be made from, if only these outputs are used."""
        return [*self.table_reads(wanted), *self.called_reads]

    def table_reads(self, wanted: Set[str] | None = None) -> list[Read]:
        return [inner for read, _ in self.sources(wanted) for inner in self._code.expand(read)]

    def sources(self, wanted: Set[str] | None) -> list[tuple[Read, dict[str, str]]]:
        """The relations that it names, each with the outputs that are plainly one of its columns."""
        if wanted not in self._sources:
            tree = self._parse()  # afresh, since it is altered
            self._sources[wanted] = [(EVERYTHING, {})] if tree is None else self._survey(tree, wanted)
        return self._sources[wanted]

    def _survey(self, tree: Tree, wanted: Set[str] | None) -> list[tuple[Read, dict[str, str]]]:
        kind, body = unwrap(tree)
        mixes = any(key in body for key in _MIXING) or any("over" in each for _, each in self._nodes)
        mixes |= any(name == "GroupingSet" for name, _ in self._nodes)
        plain: dict[str, list[str]] = {}
        if kind == "SelectStmt" and not mixes:
            outputs = [(output_name(target["ResTarget"]), target) for target in body.get("targetList", [])]
            plain = {n: names(c["fields"]) for n, t in outputs if n and (c := t["ResTarget"]["val"].get("ColumnRef"))}
            if wanted is not None and not _refers_to_outputs(body, plain):
                body["targetList"] = [kept for name, target in outputs for kept in _narrowed(name, target, wanted)]
        # A writer's tests of its own rows are judged with those rows. Only what it returns goes further.
        survey = Survey(tree, self._code.has_column, body if kind in WRITERS else None)
        sources = survey.sources + ([survey.returned] if survey.returned and wanted != frozenset() else [])
        aliases = [source.alias for source in sources]

        def own(alias: str) -> dict[str, str]:
            alone = aliases.count(alias) == 1
            return {
                n: c[-1] for n, c in plain.items() if alone and (c[-2:-1] == [alias] or len(c) == len(aliases) == 1)
            }

        return [(source.read(self.literals), own(source.alias)) for source in sources]


def output_name(target: Tree) -> str | None:
    column = target["val"].get("ColumnRef")
    name: str | None = target.get("name") or (names(column["fields"])[-1] if column else None)
    return name


def _refers_to_outputs(select: Tree, plain: dict[str, list[str]]) -> bool:
    clauses = list(descend([select.get(key) for key in _BY_POSITION]))
    named = {target["ResTarget"].get("name") for target in select.get("targetList", [])}
    used = (names(body["fields"]) for kind, body in clauses if kind == "ColumnRef")
    return any(kind == "A_Const" for kind, _ in clauses) or any(n[0] in named and n != plain.get(n[0]) for n in used)


def _narrowed(name: str | None, target: Tree, wanted: Set[str]) -> list[Tree]:
    """The output if it is wanted, or for `*`, those of its columns that are."""
    if name != WHOLE_ROW:
        return [target] if name is None or name in wanted else []
    qualifiers = target["ResTarget"]["val"]["ColumnRef"]["fields"][:-1]
    return [{"ColumnRef": {"fields": [*qualifiers, {"String": {"sval": column}}]}} for column in wanted]
