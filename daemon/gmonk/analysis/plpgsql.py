"""A function's body as a flat list of steps, each with the conditions under which it runs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from gmonk.analysis.definitions import Function
from gmonk.sqlparse.lexer import HOLE, refill, split
from gmonk.sqlparse.parser import Tree, parse_plpgsql, unwrap

FOUND = "found"
LONGEST_BODY = 200_000  # characters; its steps and their trees take about 300 bytes for each
_ERROR = 21  # the lowest level of RAISE that ends the transaction

_NAME = r'(?:"[^"]+"|[^\W\d][\w$]*)'
_DECLARATIONS = re.compile(r"(?is)(\bdeclare\b)(.*?)(?=\bbegin\b)")
_TYPED = re.compile(
    rf"(?is)(\s*(?:declare\s+)?({_NAME})\s+(?>constant\s+)?+)(?!refcursor\b|alias\s|(?:no\s+)?(?:scroll\s+)?cursor\b)"
    r".*?(?=\s*(?::=|=|\bdefault\b|\bnot\s+null\b|\Z))"
)
_RETURNED_NAME = re.compile(rf"(?i)\b(return\s+)(?!next\b|query\b)({_NAME})(?=\s*;)")
_ASSIGNMENT = re.compile(rf"(?s)\s*((?:\$\d+|{_NAME})(?:\s*\.\s*{_NAME})*)(.*?):?=(.*)")


class Role(Enum):
    VALUE = auto()  # its result goes into variables or decides a branch
    COMMAND = auto()  # it runs for its effects
    DYNAMIC = auto()  # `sql` only computes the text and parameters of what runs
    RAISE = auto()
    RETURN = auto()


@dataclass(frozen=True, eq=False)
class Step:
    """`into` are dotted variable names. `branches` has each enclosing test, and whether that must hold."""

    role: Role
    sql: str
    into: tuple[tuple[str, ...], ...] = ()
    branches: tuple[tuple["Step", bool], ...] = ()
    after: tuple["Step", ...] = ()  # the other steps on which it depends whether this one is reached
    is_strict: bool = False  # it raises unless it finds exactly one row


def steps_of(function: Function) -> list[Step] | None:
    """None if the body cannot be read."""
    scanned = split(function.source) if len(function.source) <= LONGEST_BODY else None
    if scanned is None:
        return None
    skeleton, literals = scanned
    skeleton = _without_aliases(skeleton) if function.returns == "trigger" else skeleton
    aliases = map(re.escape, re.findall(rf"(?i)({_NAME})\s+alias\s+for\b", skeleton))
    if any(re.search(rf"(?i)\b{alias}\s*:=|\b(?:into|strict)\s+{alias}\b", skeleton) for alias in aliases):
        return None  # the parser does not say that two names are one variable
    parsed = parse_plpgsql(*_without_types(function, skeleton, literals))
    if parsed is None:
        return None
    try:
        return _Flattener(parsed).steps
    except (LookupError, RecursionError):
        return None


def _without_aliases(skeleton: str) -> str:
    """NEW and OLD in place of their aliases, and of a variable that only ever holds a copy of NEW."""
    for declaration, name, row in re.findall(rf"(?i)(({_NAME})\s+alias\s+for\s+(new|old)\s*;)", skeleton):
        skeleton = re.sub(rf"(?i)(?<![\w.]){re.escape(name)}(?!\w)", row, skeleton.replace(declaration, ""))
    for name in map(re.escape, re.findall(rf"(?i)(?<![\w.])({_NAME})\s*:?=\s*new\s*;", skeleton)):
        if len(re.findall(rf"(?i)(?<![\w.]){name}\s*:?=|\b(?:into|strict|for)\s+{name}(?![\w.])", skeleton)) == 1:
            skeleton = re.sub(rf"(?i)(?<![\w.]){name}(?=\s*\.)|(?<=\breturn\s){name}(?=\s*;)", "new", skeleton)
    return skeleton


def _without_types(function: Function, skeleton: str, literals: list[str]) -> tuple[str, str]:
    """The header and the body. The parser has no catalog, so each variable becomes a record or a text."""

    def type_of(name: str) -> str:
        return "record" if re.search(rf"(?i)(?<![\w.]){re.escape(name)}\s*\.", skeleton) else "text"

    def declaration(text: str) -> str:
        found = _TYPED.match(text)
        if found is None:
            return text
        # A type's modifiers are literals, which must keep their places.
        holes = f"/*{HOLE * found[0].count(HOLE)}*/"
        return f"{found[1]}{type_of(found[2])}{holes}{text[found.end() :]}"

    skeleton = skeleton.replace("pg_catalog.refcursor", "refcursor")
    body = _DECLARATIONS.sub(lambda found: found[1] + ";".join(map(declaration, found[2].split(";"))), skeleton)
    # The parser's output leaves out a returned variable, but not an expression.
    body = _RETURNED_NAME.sub(r"\1(\2)", body) if function.returns == "trigger" else body
    parameters = (
        "{} {} {}".format(
            "OUT" * output, f'"{name}"' * bool(name), "refcursor" if cursor else type_of(name or f"${number}")
        )
        for number, (name, output, cursor) in enumerate(function.parameters, 1)
    )
    outputs = sum(output for _, output, _ in function.parameters)
    row = "record" if outputs != 1 else next(type_of(name) for name, output, _ in function.parameters if output)
    returns = {"set": f"SETOF {row}", "trigger": "trigger", "value": "text"}.get(function.returns, "void")
    result = "" if outputs and function.returns != "set" else f"RETURNS {returns}"
    name = function.name.replace('"', '""')
    return f"""CREATE FUNCTION "{name}"({", ".join(parameters)}) {result}""", refill(body, literals)


def dotted(name: str) -> tuple[str, ...]:
    return tuple(part[1:-1] if part[0] == '"' else part.lower() for part in re.findall(rf"\$\d+|{_NAME}", name))


Branches = tuple[tuple[Step, bool], ...]


class _Flattener:
    """Each statement returns the steps by which it may leave early, which decide whether what follows is reached."""

    def __init__(self, function: Tree) -> None:
        self.steps: list[Step] = []
        self._datums: list[Tree] = function["datums"]
        for number, (_, datum) in enumerate(map(unwrap, self._datums)):
            for key in ("default_val", "cursor_explicit_expr"):
                if key in datum:
                    self._add(Role.VALUE, _sql(datum[key]), self._variable(number), (), ())
        self._block([function["action"]], (), ())

    def _variable(self, number: int) -> tuple[tuple[str, ...], ...]:
        kind, datum = unwrap(self._datums[number])
        if kind == "PLpgSQL_recfield":
            return ((*self._variable(datum.get("recparentno", 0))[0], datum["fieldname"]),)
        if kind == "PLpgSQL_row":
            return self._target(self._datums[number])
        return ((datum["refname"],),)

    def _target(self, target: Tree | None) -> tuple[tuple[str, ...], ...]:
        _, datum = unwrap(target or {})
        if "fields" in datum:
            return tuple(name for field in datum["fields"] if field for name in self._variable(field.get("varno", 0)))
        return ((datum["refname"],),) if datum else ()

    def _add(
        self, role: Role, sql: str, into: tuple[tuple[str, ...], ...], branches: Branches, after: tuple[Step, ...]
    ) -> Step:
        self.steps.append(step := Step(role, sql, into, branches, after))
        return step

    def _block(self, statements: list[Tree], branches: Branches, after: tuple[Step, ...]) -> tuple[Step, ...]:
        exits: tuple[Step, ...] = ()
        for kind, body in map(unwrap, statements):
            exits += self._statement(kind.removeprefix("PLpgSQL_stmt_"), body, branches, after + exits)
        return exits

    def _statement(self, kind: str, body: Tree, branches: Branches, after: tuple[Step, ...]) -> tuple[Step, ...]:
        def add(role: Role, sql: str, into: tuple[tuple[str, ...], ...] = ()) -> Step:
            return self._add(role, sql, into, branches, after)

        if kind == "block":
            handlers = body.get("exceptions", {}).get("PLpgSQL_exception_block", {}).get("exc_list", [])
            start, guard = len(self.steps), (add(Role.VALUE, "SELECT"),) if handlers else ()
            exits = self._block(body.get("body", []), branches, after + guard)
            tried = tuple(self.steps[start:])  # any of them may have failed
            for _, handler in map(unwrap, handlers):
                exits += self._block(handler.get("action", []), branches, after + tried)
            return exits
        if kind in ("if", "case"):
            return self._choice(body, branches, after)
        if kind == "assign":
            target = _ASSIGNMENT.fullmatch(unwrap(body["expr"])[1]["query"])
            if target is None:
                raise LookupError
            # An assignment to an element keeps the others.
            rest = f", {target[1]}{target[2]}" if target[2].strip() else ""
            add(Role.VALUE, f"SELECT {target[3]}{rest}", self._variable(body.get("varno", 0)))
        elif kind in ("return", "exit"):
            return (add(Role.RETURN if kind == "return" else Role.VALUE, _select(body)),)
        elif kind in ("raise", "assert"):
            if kind == "assert" or body.get("elog_level", _ERROR) >= _ERROR:
                add(Role.RAISE, _sql(body["cond"]) if "cond" in body else "SELECT")
        elif kind == "getdiag":
            for _, item in map(unwrap, body["diag_items"]):
                add(Role.VALUE, f"SELECT {FOUND}", self._variable(item.get("target", 0)))
        elif kind in ("fetch", "forc"):
            cursor = '"{}"'.format(self._variable(body.get("curvar", 0))[0][0])
            first = add(
                Role.VALUE, f"SELECT {cursor}", (*self._target(body.get("target") or body.get("var")), (FOUND,))
            )
            return self._loop(body, first, branches, after)
        elif kind not in ("commit", "rollback", "close"):
            into = self._target(body.get("target") or body.get("var"))
            for key in ("curvar", "varno") if kind in ("open", "foreach_a") else ():
                into += self._variable(body[key]) if key in body else ()
            dynamic = kind in ("dynexecute", "dynfors") or "dynquery" in body
            gives = bool(into) or kind in ("while", "return_next", "return_query")
            into += (("return",),) * kind.startswith("return")
            if kind == "call":  # any variable among its arguments may be an output
                arguments = re.findall(rf"[(,>]\s*({_NAME}(?:\.{_NAME})?)\s*(?=[,)])", _select(body))
                into += tuple(name for name in map(dotted, arguments) if name != ("new",))
            role = Role.DYNAMIC if dynamic else Role.VALUE if gives and kind != "call" else Role.COMMAND
            step = Step(role, _select(body), into, branches, after, bool(body.get("strict")))
            self.steps.append(step)
            return self._loop(body, step, branches, after)
        return ()

    def _choice(self, body: Tree, branches: Branches, after: tuple[Step, ...]) -> tuple[Step, ...]:
        arms = [(body["cond"], body.get("then_body", []))] if "cond" in body else []
        for _, arm in map(unwrap, body.get("elsif_list", []) + body.get("case_when_list", [])):
            arms.append((arm.get("cond") or arm["expr"], arm.get("stmts", [])))
        subject = "({})".format(unwrap(body.get("t_expr", {}))[1].get("query"))
        exits: tuple[Step, ...] = ()
        for condition, statements in arms:
            sql = re.sub(r'"__Case__Variable_\d+__"', lambda _: subject, _sql(condition))
            test = self._add(Role.VALUE, sql, (), branches, after)
            exits += self._block(statements, (*branches, (test, True)), after)
            branches += ((test, False),)
        return exits + self._block(body.get("else_body") or body.get("else_stmts", []), branches, after)

    def _loop(self, body: Tree, first: Step, branches: Branches, after: tuple[Step, ...]) -> tuple[Step, ...]:
        """An exit from one round decides whether the next is reached, so the body is also listed as that."""
        exits = self._block(body.get("body", []), branches, (*after, first))
        if exits and len(self.steps) < 5000:
            self._block(body["body"], branches, (*after, first, *exits))
        elif exits:
            raise LookupError
        return exits


def _sql(expression: Tree) -> str:
    body = unwrap(expression)[1]
    query: str = body["query"]
    return f"SELECT {query}" if body.get("parseMode") else query


def _select(body: Tree) -> str:
    """The statement's own query, or else its expressions as one."""
    found = list(_expressions(body))
    if len(found) == 1:
        return _sql(found[0])
    return "SELECT " + ", ".join(
        f"({_sql(each)})" if " from " in _sql(each).lower() else _sql(each)[7:] for each in found
    )


def _expressions(body: Tree) -> Iterator[Tree]:
    for key, value in body.items():
        for item in value if key == "params" else [value]:
            if isinstance(item, dict) and "PLpgSQL_expr" in item:
                yield item
