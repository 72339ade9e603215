"""From a statement's shape and a row's images to the writes that it made."""

from collections.abc import Sequence

from gmonk.ops.form import Form, Write
from gmonk.ops.guards import Guard, guard_of
from gmonk.ops.lexer import Literals
from gmonk.ops.model import Column, Op, op_of
from gmonk.ops.registry import FORMS
from gmonk.ops.set import Set
from gmonk.ops.shape import Shape
from gmonk.ops.statement import Template

Image = Sequence[str | None]

UNWRITTEN = "."
_SET = Op.SET.code


class Inference:
    """Reads the rows that one statement updated in one table."""

    __slots__ = ("_columns", "_forms", "_guards", "_plan", "_shape")

    def __init__(self, shape: Shape, columns: Sequence[Column]) -> None:
        self._shape = shape
        self._columns = columns
        self._guards: dict[int, Guard | None] = {}
        # The forms that a column's op may take: several only when the statement is one of several.
        self._forms: dict[int, list[Form]] = {}
        # For each column: its code if unchanged, its code if changed, and the forms that may do better.
        self._plan: list[tuple[str, str, list[Form] | None]] = []
        writers = [(template, literals, _is_save(template, columns)) for template, literals in shape.candidates]
        for index, column in enumerate(columns):
            if column.generated:
                self._plan.append((UNWRITTEN, UNWRITTEN, None))
                continue
            written = False
            found: list[Form | None] = []
            for template, literals, is_save in writers:
                node = template.assigned.get(column.name)
                if node is not None and not (column.is_key and node.is_column(column.name)):
                    written = written or not is_save
                    found.append(self._recognise(column, template, literals) if node.uses else None)
            forms = self._agree(column, found) if found or column.declared else None
            if forms:
                self._forms[index] = forms
            self._plan.append((_SET if written else UNWRITTEN, _SET, forms))

    def codes(self, before: Image, after: Image) -> str:
        """One letter for each column: "." if it was not written, else its op's code."""
        if not self._shape.candidates and before == after:  # it assigned some column, and nothing says which
            return "".join(UNWRITTEN if column.is_key else _SET for column in self._columns[: len(before)])
        codes = ""
        for (same, changed, forms), old, new in zip(self._plan, before, after):  # noqa: B905 (slow, per row)
            if forms is None or (same == UNWRITTEN and old == new):
                codes += same if old == new else changed
            elif forms[0].fits(old, new) if len(forms) == 1 else _choose(forms, old, new):
                codes += forms[0].op.code
            else:
                codes += _SET
        return codes

    def writes(self, before: Image, after: Image, codes: str | None = None, inverse: bool = False) -> list[Write]:
        """The row's writes. Given `codes` are trusted; `inverse` says that the images are those of an undo."""
        if codes is None:
            codes = self.codes(after, before) if inverse else self.codes(before, after)
        writes = []
        for index, code in enumerate(codes):
            if code != UNWRITTEN:
                old, new = before[index], after[index]
                form = self._form(index, op_of(code), *((new, old) if inverse else (old, new)))
                guard = None if inverse or code == "!" else self.guard(index)
                writes.append(Write(index, form, old, new, inverse, guard))
        return writes

    def outline(self) -> tuple[str, list[str]]:
        """For each column, the letter and the operand that sql/functions/33_quiet_composed.sql describes."""
        letters, operands = "", []
        for index, (same, _, forms) in enumerate(self._plan):
            amount = forms[0].constant_sum() if forms and len(forms) == 1 else None
            same = same if self._shape.candidates else _SET
            letters += same if amount is None else "g" if self.guard(index) else "a"
            operands.append(amount or "")
        return letters, operands

    def _recognise(self, column: Column, template: Template, literals: Literals) -> Form | None:
        node = template.assigned[column.name]
        # A generated column may be computed from this one.
        if len(node.uses) > 1 and any(other.generated and other.name in node.uses for other in self._columns):
            return None
        for kind in FORMS.values():
            if kind.accepts(column) and (form := kind.recognise(column, node, literals)):
                return form if form.literal or not (self._shape.doubtful or column.adjusted) else None
        return None

    @staticmethod
    def _agree(column: Column, found: list[Form | None]) -> list[Form] | None:
        if column.declared:
            kind = FORMS[column.declared]
            return [kind(column)] if kind.accepts(column) else None
        forms = [form for form in found if form and found[0] and form.op is found[0].op]
        return forms if len(forms) == len(found) else None

    def _form(self, index: int, op: Op, before: str | None, after: str | None) -> Form:
        forms = self._forms.get(index)
        if forms and forms[0].op is op:
            form = forms[0] if len(forms) == 1 else _choose(forms, before, after)
            if form:
                return form
        column = self._columns[index]
        return FORMS[op](column) if FORMS[op].accepts(column) else Set(column)

    def guard(self, index: int) -> Guard | None:
        """The tests that the statement made of a column."""
        if index not in self._guards:
            generated = frozenset(column.name for column in self._columns if column.generated)
            tests = [(test, literals) for template, literals in self._shape.candidates for test in template.tests]
            self._guards[index] = guard_of(self._columns[index], tests, generated)
        return self._guards[index]


def _choose(forms: list[Form], before: str | None, after: str | None) -> Form | None:
    """The candidate statement's form that the images point to."""
    fitting = [form for form in forms if form.fits(before, after)]
    return fitting[0].either(fitting[1:]) if fitting else None


def _is_save(template: Template, columns: Sequence[Column]) -> bool:
    """Whether it plainly assigns all of two or more non-key columns, as an ORM does whether they changed or not."""
    if len(template.assigned) < 2:
        return False
    plain = 0
    for column in columns:
        if not (column.is_key or column.generated):
            node = template.assigned.get(column.name)
            if node is not None and node.is_plain():
                plain += 1
            elif not column.bookkeeping:
                return False
    return plain >= 2
