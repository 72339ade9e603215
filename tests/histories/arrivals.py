"""The ways in which one piece of DML can reach the server."""

import re
import zlib
from dataclasses import dataclass, replace

from tests.histories.model import Sql

PLACEHOLDER = re.compile(r"\$(\d)")
ROUTINES = {
    "item_view": "create view item_view as select * from item",
    "large_item": "create view large_item as select * from item where n >= 100",
    "exec_sql": "create function exec_sql(q text) returns void language plpgsql as $$ begin execute q; end $$",
    "affords": "create function affords(who int, x int) returns bool language sql stable"
    " as 'select bool_and(n >= x) from item where id = who'",
    "adjust": "create function adjust(who int, x int) returns void language sql"
    " as 'update item set n = n + x where id = who'",
}


@dataclass(frozen=True)
class Dml:
    """A statement with $1, $2 and so on for its operands, each of which is a value and its type."""

    text: str
    operands: tuple[tuple[object, str], ...] = ()
    row: str | None = None  # the condition that names its one row of item
    copies: str | None = None
    rounds: str | None = None

    def spelled(self, spell):
        return PLACEHOLDER.sub(lambda found: spell(int(found[1]), *self.operands[int(found[1]) - 1]), self.text)

    @property
    def with_literals(self):
        return self.spelled(lambda _, value, kind: constant(value, kind))

    @property
    def with_variables(self):
        return self.spelled(lambda number, *_: f"v{number}")

    @property
    def arguments(self):
        return ", ".join(constant(*operand) for operand in self.operands)

    @property
    def declarations(self):
        return [f"v{number} {kind}" for number, (_, kind) in enumerate(self.operands, 1)]

    def sent_as(self, text, params=None, bound=False):
        return Sql(text, params, self.copies, self.rounds if bound else None)


def constant(value, kind):
    if kind in ("int", "numeric"):
        return str(value)
    return f"'{value}'" + ("" if kind == "text" else f"::{kind}")


def literal(dml):
    return dml.sent_as(dml.with_literals)


def bound(dml):
    text = dml.spelled(lambda _, __, kind: "%s" if kind == "int" else f"%s::{kind}")
    params = tuple(dml.operands[int(number) - 1][0] for number in PLACEHOLDER.findall(dml.text))
    return dml.sent_as(text, params or None, bound=True)


def _through(view, dml):
    return replace(dml, text=re.sub(r"^(update|delete from) item\b", rf"\1 {view} as item", dml.text))


def view(dml):
    return literal(_through("item_view", dml))


def filtering_view(dml):
    return literal(_through("large_item", dml))


def _function(dml, language, body):
    """The function is named after its definition, and joins ROUTINES."""
    definition = f"({', '.join(dml.declarations)}) returns void language {language} as $$ {body} $$"
    name = f"f_{zlib.crc32(definition.encode()):08x}"
    ROUTINES[name] = f"create function {name}{definition}"
    return dml.sent_as(f"select {name}({dml.arguments})", bound=True)


def sql_function(dml):
    return _function(dml, "sql", dml.with_variables)


def plpgsql_function(dml):
    return _function(dml, "plpgsql", f"begin {dml.with_variables}; end")


def _block(dml, body):
    values = (constant(*operand) for operand in dml.operands)
    declared = "".join(f"{name} := {value}; " for name, value in zip(dml.declarations, values, strict=True))
    return dml.sent_as(f"do $$ declare {declared}begin {body}; end $$", bound=True)


def block(dml):
    return _block(dml, dml.with_variables)


def guarded_block(dml):
    if not dml.row:
        return block(dml)
    return _block(dml, f"if (select max(n) from item where {dml.row}) >= 100 then {dml.with_variables}; end if")


def dynamic(dml):
    return dml.sent_as(f"select exec_sql($q${dml.with_literals}$q$)")


def dynamic_using(dml):
    using = f" using {dml.arguments}" if dml.operands else ""
    return dml.sent_as(f"do $$ begin execute $q${dml.text}$q${using}; end $$", bound=True)


def prepared(dml):
    kinds = ", ".join(kind for _, kind in dml.operands)
    kinds, arguments = (f"({kinds})", f"({dml.arguments})") if kinds else ("", "")
    return dml.sent_as(f"deallocate all; prepare p{kinds} as {dml.text}; execute p{arguments}", bound=True)


def cte(dml):
    if dml.text.startswith("merge"):
        return literal(dml)
    return dml.sent_as(f"with w as ({dml.with_literals} returning 1) select count(*) from w")


def released_savepoint(dml):
    return dml.sent_as(f"savepoint s; {dml.with_literals}; release s")


def abandoned_savepoint(dml):
    return Sql(f"savepoint s; {dml.with_literals}; rollback to s")


def in_one_string(statements, template="{}"):
    """Several statements with no parameters, as one."""

    def all_of(queries):
        return "select " + ", ".join(f"array({query})" for query in queries) if queries else None

    return Sql(
        template.format("; ".join(statement.text for statement in statements)),
        copies=all_of([statement.copies for statement in statements if statement.copies]),
    )


def routines_for(text):
    """The definitions of the views and functions that the text names, each after those that it uses itself."""

    def named(text):
        return set(re.findall(r"\w+", text)) & ROUTINES.keys()

    names = named(" ".join(ROUTINES[name] for name in named(text)))
    return tuple(ROUTINES[name] for name in sorted(names, key=lambda name: (name.startswith("f_"), name)))


READABLE = (literal, bound, view, sql_function, plpgsql_function, block, dynamic, cte, released_savepoint)
ALL = (literal, literal, bound, *READABLE, filtering_view, guarded_block, dynamic_using, prepared, abandoned_savepoint)
