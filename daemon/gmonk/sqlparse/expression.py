"""Reducing an expression's parse tree to what the ops need to recognise their forms."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from gmonk.sqlparse.lexer import Literals, is_number, string_value
from gmonk.sqlparse.parser import Tree, names, unwrap

WHOLE_ROW = "*"

_NOTHING: frozenset[str] = frozenset()


class Node(NamedTuple):
    """`kind` is one of these, and `uses` holds the columns of the target row that the value may depend on.

    literal   `slot` is its position among the statement's literals; `name` is "-" if it is negated
    value     a parameter, NULL or a boolean, which `name` spells
    column    `name`, in the target row
    op, call  `name` applied to `args`; COALESCE and ARRAY[] count as calls
    cast      `args[0]` to the type `name`, with the other args as type modifiers
    index     `args[0]` subscripted by the other args
    store     `args[0]` with `args[1]` stored under the subscripts in the other args
    case      `args[0]` stands for its conditions, and the others are its branches
    other     anything else; a variable, or another table's column, has its `name`
    """

    kind: str
    name: str = ""
    args: tuple[Node, ...] = ()
    uses: frozenset[str] = _NOTHING
    slot: int = 0

    @staticmethod
    def of(column: str) -> Node:
        return Node("column", column, uses=frozenset([column]))

    def branches(self) -> list[Node]:
        """The expressions that a CASE chooses among. The images show where it chose NULL, so that is left out."""
        if self.kind == "cast" and self.uncast().kind == "case":
            return [compose("cast", self.name, branch, *self.args[1:]) for branch in self.args[0].branches()]
        if self.kind != "case":
            return [self]
        found = [branch for arg in self.args[1:] for branch in arg.branches() if branch.uncast().name != "null"]
        return found or [Node("other", uses=self.uses)]

    def conditions(self) -> list[Node]:
        """What decides among those."""
        case = self.uncast()
        return (
            [case.args[0], *(each for arg in case.args[1:] for each in arg.conditions())] if case.kind == "case" else []
        )

    def without_literals(self) -> Node:
        return (
            Node("value")
            if self.kind == "literal"
            else self._replace(args=tuple(a.without_literals() for a in self.args))
        )

    def is_column(self, name: str) -> bool:
        return self.kind == "column" and self.name == name

    def depends_on(self, column: str) -> bool:
        return column in self.uses or WHOLE_ROW in self.uses

    def is_plain(self) -> bool:
        """Whether it is a value as a driver would send one."""
        if self.kind == "cast" or self.name == "array" or (self.kind == "op" and len(self.args) == 1):
            return not self.uses and all(arg.is_plain() for arg in self.args)
        return self.kind in ("literal", "value")

    def uncast(self) -> Node:
        return self.args[0].uncast() if self.kind == "cast" else self

    def text(self, literals: Literals) -> str | None:
        """The value of a literal, under any casts that leave it as it is."""
        if self.kind == "cast" and len(self.args) == 1:
            text = self.args[0].text(literals)
            rounds = self.name.startswith("int") and not (text or "").lstrip("-").isdigit()
            return None if rounds or self.name in ("date", "bpchar", "char") else text
        if self.kind != "literal" or self.slot >= len(literals):
            return None
        literal = literals[self.slot]
        return self.name + literal if is_number(literal) else string_value(literal)


def compose(kind: str, name: str, *args: Node) -> Node:
    return Node(kind, name, args, _NOTHING.union(*(arg.uses for arg in args)))


def descend(tree: Any) -> Iterator[tuple[str, Tree]]:
    """Every node in a tree, as its type and fields."""
    stack = [tree]
    while stack:
        item = stack.pop()
        if isinstance(item, list):
            stack += item
        elif isinstance(item, dict):
            for key, value in item.items():
                if isinstance(value, dict) and key[0].isupper():
                    yield key, value
                stack.append(value)


def own_columns(tree: Any) -> frozenset[str]:
    """The names that may be columns of the target row, once a survey has marked them."""
    return frozenset(body["own"] for kind, body in descend(tree) if kind == "ColumnRef" and body.get("own"))


def build(tree: Tree) -> Node:
    """A node's `reads` mark has the target's columns that it reads by another route; `users` marks their code."""

    def each(trees: list[Tree]) -> list[Node]:
        return [build(item) for item in trees]

    kind, body = unwrap(tree)
    if kind == "ParamRef":
        return Node("value", f"${body.get('number')}")
    if kind == "A_Const":
        if "boolval" in body:
            return Node("value", "true" if body["boolval"].get("boolval") else "false")
        if body.get("isnull"):
            return Node("value", "null")
        position = str(body.get("ival", {}).get("ival") or body.get("sval", {}).get("sval"))
        if not position.lstrip("-").isdigit() or body.get("location", 0) < 0:
            return Node("value")
        return Node("literal", "-" if position[0] == "-" else "", slot=abs(int(position)) - 1)
    if kind == "ColumnRef" and body.get("own"):
        return Node("column", body["own"], uses=body.get("reads", _NOTHING) | {body["own"]})
    if kind == "ColumnRef":
        return Node("other", ".".join(names(body["fields"])), uses=body.get("reads", _NOTHING))
    if kind == "CaseExpr":
        arms = [arm["CaseWhen"] for arm in body["args"]]
        tests = Node("other", uses=_uses([body.get("arg"), *(arm["expr"] for arm in arms)]))
        otherwise = build(body["defresult"]) if "defresult" in body else Node("value", "null")
        return compose("case", "", tests, *each([arm["result"] for arm in arms]), otherwise)
    if kind == "TypeCast":
        to = body["typeName"]
        name = names(to["names"])[-1] + ("[]" if "arrayBounds" in to else "")
        return compose("cast", name, *each([body["arg"], *to.get("typmods", [])]))
    if kind == "A_Expr" and body["kind"] == "AEXPR_OP" and names(body["name"])[:-1] in ([], ["pg_catalog"]):
        return compose("op", names(body["name"])[-1], *each([body[s] for s in ("lexpr", "rexpr") if s in body]))
    if kind == "A_Expr" and body["kind"] == "AEXPR_IN" and names(body["name"]) == ["="]:
        return compose("op", "in", *each([body["lexpr"], *body["rexpr"]["List"]["items"]]))
    if sides := _absence(kind, body):
        return compose("op", "lacks", *each(sides))
    if kind == "NullTest" and body["nulltesttype"] == "IS_NOT_NULL":
        return compose("op", "is not null", *each([body["arg"]]))
    if kind == "CoalesceExpr":
        return compose("call", "coalesce", *each(body["args"]))
    if kind == "A_ArrayExpr":
        return compose("call", "array", *each(body.get("elements", [])))
    if kind == "FuncCall" and not body.get("users") and not body.get("func_variadic"):
        return compose("call", names(body["funcname"])[-1], *each(body.get("args", [])))
    if kind == "A_Indirection" and (keys := subscripts(body["indirection"])):
        return compose("index", "", *each([body["arg"], *keys]))
    return Node("other", uses=_uses(tree))


def _uses(tree: Any) -> frozenset[str]:
    return own_columns(tree).union(*(body.get("reads", ()) for _, body in descend(tree)))


def _absence(kind: str, body: Tree) -> list[Tree] | None:
    """The array and the operand of `x <> ALL (a)`, `NOT x = ANY (a)`, `NOT a @> x` or `NOT a && x`."""
    negated = kind == "BoolExpr" and body["boolop"] == "NOT_EXPR"
    if negated:
        kind, body = unwrap(body["args"][0])
    form = (negated, body["kind"], *names(body["name"])) if kind == "A_Expr" else None
    if form in ((False, "AEXPR_OP_ALL", "<>"), (True, "AEXPR_OP_ANY", "=")):
        return [body["rexpr"], body["lexpr"]]
    binary = form in ((True, "AEXPR_OP", "@>"), (True, "AEXPR_OP", "&&")) and "lexpr" in body
    return [body["lexpr"], body["rexpr"]] if binary else None


def subscripts(indirection: list[Tree]) -> list[Tree] | None:
    """The keys of `[a][b]`, or None if there is a slice or a field among them."""
    if all("A_Indices" in step and not step["A_Indices"].get("is_slice") for step in indirection):
        return [step["A_Indices"]["uidx"] for step in indirection]
    return None


def conjuncts(tree: Tree | None) -> list[Tree]:
    """The tests that must all hold, with BETWEEN as its two comparisons."""
    if not tree:
        return []
    kind, body = unwrap(tree)
    if kind == "BoolExpr" and body["boolop"] == "AND_EXPR":
        return [part for arg in body["args"] for part in conjuncts(arg)]
    if kind == "A_Expr" and body["kind"] == "AEXPR_BETWEEN":
        return [
            {"A_Expr": {"kind": "AEXPR_OP", "name": [{"String": {"sval": op}}], "lexpr": body["lexpr"], "rexpr": bound}}
            for op, bound in zip((">=", "<="), body["rexpr"]["List"]["items"], strict=True)
        ]
    return [tree]
