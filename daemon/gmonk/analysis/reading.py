"""What an update assigned and read in one row, given the statements that may have written it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import partial

from gmonk.analysis.coding import Fits
from gmonk.analysis.row_uses import Use
from gmonk.analysis.shape import Candidate
from gmonk.analysis.template import Template
from gmonk.analysis.triggers import Firing
from gmonk.ops.form import Form, Write
from gmonk.ops.guards import Guard, guard_of
from gmonk.ops.model import Column, Op, op_of
from gmonk.ops.registry import FORMS
from gmonk.ops.set import Set as Assignment
from gmonk.sqlparse.expression import WHOLE_ROW, Node, compose
from gmonk.sqlparse.lexer import Literals

Image = Sequence[str | None]

UNWRITTEN = "."
_SET = Op.SET.code


class Reading:
    """With no candidates, the statement assigned every column and read everything.

    `elsewhere` are the columns that the code around the statement read. `idle` are the search vectors that a
    trigger computed again from the same text. Under the undo's text it would have given the undo's vector.
    """

    __slots__ = (
        "_columns",
        "_computed_from",
        "_forms",
        "_generated",
        "_generated_from", "_guards", "_idle",
        "_plain_forms",
        "_plan",
        "_read",
        "_saves",
        "by_triggers",
        "candidates",
        "derived",
        "firings"
    )  # fmt: skip

    def __init__(
        self,
        candidates: Sequence[Candidate],
        columns: Sequence[Column],
        firings: Sequence[Firing] = (),
        elsewhere: Set[str] = frozenset(),
        idle: Set[str] = frozenset(),
        generated_from: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.candidates, self._columns, self.firings = candidates, columns, firings
        self.derived = derived_by(firings, columns, idle)  # by triggers, each with the columns that it comes from
        self._idle, self._generated_from = idle, generated_from or {}
        self._generated = [column.name for column in columns if column.generated]
        self._computed_from = _computed_from(candidates, columns)
        self._saves = [is_save(template, columns, firings) for template, _ in candidates]
        self._guards: dict[tuple[int, bool], Guard | None] = {}
        # The forms that a column's op may take: several for a CASE, or when the statement is one of several.
        self._forms: dict[int, list[Form]] = {}
        self._plain_forms: dict[tuple[int, Op], Form] = {}  # for the writes that fit none of those
        # For each column: its code if unchanged, its code if changed, and the forms that may do better.
        self._plan = [self._plan_column(index, column) for index, column in enumerate(columns)]
        self.by_triggers = frozenset(self._read_by_triggers())
        self._read = self.by_triggers | elsewhere if candidates else frozenset([WHOLE_ROW])

    def _plan_column(self, index: int, column: Column) -> tuple[str, str, list[Form] | None]:
        if column.generated:
            return UNWRITTEN, UNWRITTEN, None
        written = column.name in self.derived or not (self.candidates or column.is_key)
        found: list[Form | None] = []
        for (template, literals), saves in zip(self.candidates, self._saves, strict=True):
            node = template.assigned.get(column.name)
            branches = [each for each in node.branches() if not each.is_column(column.name)] if node else []
            forms = [self._recognise(column, branch, literals) for branch in branches]
            # A CASE that may leave the column alone has done so if none of its spelled-out increments fits.
            spared = node and len(branches) < len(node.branches()) and all(map(_always_changes, forms))
            written |= bool(branches) and not spared and not (saves and not any(forms))
            found += forms
        agreed = _agree(column, found) if found or column.declared else None
        if agreed:
            self._forms[index] = agreed
        return _SET if written and not column.is_judged_by_value else UNWRITTEN, _SET, agreed

    def _recognise(self, column: Column, node: Node, literals: Literals) -> Form | None:
        if not node.uses or not node.uses.isdisjoint(self._generated_by(column)):
            return None
        for kind in FORMS.values():
            if kind.accepts(column) and (form := kind.recognise(column, node, literals)):
                # A trigger can turn +5 into +3, and then the images do not give the operand.
                return form if form.literal or column.name not in self.derived else None
        return None

    def _generated_by(self, column: Column) -> frozenset[str]:
        """The generated columns that may be computed from this one."""
        return frozenset(
            name for name in self._generated if column.name in self._generated_from.get(name, [column.name])
        )

    def _read_by_triggers(self) -> Iterable[str]:
        for index, column in enumerate(self._columns):
            if not column.bookkeeping:
                yield from self.derived.get(column.name, frozenset()) - (
                    {column.name} if column.is_judged_by_value else set()
                )
            uses = [firing.uses[column.name] for firing in self.firings if column.name in firing.uses]
            # An increment leaves NEW and OLD as far apart whatever it starts from.
            if uses and (column.generated or (self._plan[index][0] == _SET and not self._adds(index))):
                yield column.name
        yield from (name for firing in self.firings for name, use in firing.uses.items() if use is Use.VALUE)

    def _adds(self, index: int) -> bool:
        return index in self._forms and self._forms[index][0].op is Op.ADDITIVE

    def coding(self, changed: Set[int]) -> tuple[str, list[tuple[int, bool, Fits]]]:
        """The fields `fitting` and `tests` of the Coding for rows in which these columns changed."""
        codes, tests = "", list[tuple[int, bool, Fits]]()
        for index, (same, other, forms) in enumerate(self._plan):
            if self._columns[index].generated:  # those come last, and are in no image
                break
            is_changed = index in changed
            if forms is None or (same == UNWRITTEN and not is_changed):
                codes += other if is_changed else same
            else:
                codes += forms[0].op.code
                tests.append((index, is_changed, forms[0].fits if len(forms) == 1 else partial(_choose, forms)))
        return codes, tests

    def writes(self, before: Image, after: Image, codes: str, inverse: bool) -> list[Write]:
        writes = []
        for index, code in enumerate(codes):
            if code != UNWRITTEN:
                old, new = before[index], after[index]
                form = self._form(index, op_of(code), *((new, old) if inverse else (old, new)))
                guard = None if inverse or code == "!" else self.guard(index, composes=form.op is not Op.SET)
                writes.append(Write(index, form, old, new, inverse, guard and guard.given(old, new)))
        return writes

    def _form(self, index: int, op: Op, before: str | None, after: str | None) -> Form:
        forms = self._forms.get(index)
        if forms and forms[0].op is op:
            form = forms[0] if len(forms) == 1 else _choose(forms, before, after)
            if form:
                return form
        if (index, op) not in self._plain_forms:
            column = self._columns[index]
            self._plain_forms[index, op] = FORMS[op](column) if FORMS[op].accepts(column) else Assignment(column)
        return self._plain_forms[index, op]

    def guard(self, index: int, composes: bool = True) -> Guard | None:
        """How the write read a column. If it `composes`, being the operand of the column's own op is not a read."""
        if (index, composes) not in self._guards:
            column = self._columns[index]
            tests = [(test, literals) for template, literals in self.candidates for test in template.tests]
            tests.append((Node("other", uses=self._read), ()))
            own = [each for each in self.candidates if composes and column.name in each[0].assigned]
            tests += [(test, values) for each, values in own for test in each.assigned[column.name].conditions()]
            generated = self._generated_by(column)
            inputs = (name for name in (column.name, WHOLE_ROW, *generated) if name in self._computed_from)
            used = frozenset(name for name in inputs if not composes or self._computed_from[name] != {column.name})
            tests.append((Node("other", uses=used), ()))
            # A difference with NULL is NULL, and a vector that was NULL would have been filled in.
            subtracted = any(firing.uses.get(column.name) is Use.DIFFERENCE for firing in self.firings)
            if subtracted or (column.name in self._idle and not all(self._saves)):
                tests.append((compose("op", "is not null", Node.of(column.name)), ()))
            assignment = own[0][0].assigned[column.name] if len(own) == len(self.candidates) == 1 else None
            self._guards[index, composes] = guard_of(column, tests, generated, assignment)
        return self._guards[index, composes]

    def outline(self) -> tuple[str, list[str]]:
        """For each column, the letter and the operand that sql/undo/bulk_composed.sql describes."""
        letters, operands = "", []
        for index, (same, _, forms) in enumerate(self._plan):
            amount = forms[0].constant_sum() if forms and len(forms) == 1 else None
            is_read = not self._columns[index].bookkeeping and self.guard(index) is not None
            letters += (_SET if is_read else same) if amount is None else "g" if is_read else "a"
            operands.append(amount or "")
        return letters, operands


def _computed_from(candidates: Sequence[Candidate], columns: Sequence[Column]) -> dict[str, set[str]]:
    """For each column that an assignment uses, the columns that are assigned from it. Bookkeeping does not count."""
    bookkeeping, found = {column.name for column in columns if column.bookkeeping}, defaultdict(set)
    for template, _ in candidates:
        for name, node in template.assigned.items():
            for used in () if name in bookkeeping or node.is_column(name) else node.uses:
                found[used].add(name)
    return found


def derived_by(
    firings: Sequence[Firing], columns: Sequence[Column], idle: Set[str] = frozenset()
) -> dict[str, frozenset[str]]:
    found: dict[str, frozenset[str]] = defaultdict(frozenset)
    for firing in firings:
        for name, inputs in firing.assigns.items():
            for each in [column.name for column in columns if not column.is_key] if name == WHOLE_ROW else [name]:
                if each not in idle or name == WHOLE_ROW:
                    found[each] |= inputs
    return dict(found)


def is_save(template: Template, columns: Sequence[Column], firings: Sequence[Firing]) -> bool:
    """Whether it assigns every non-key column, as an ORM does whether they changed or not."""
    if len(template.assigned) < 2:
        return False
    plain = computed = 0
    for column in columns:
        node = template.assigned.get(column.name)
        # A column with no name was added later. A search vector that a trigger keeps is no field of the ORM's.
        kept = node is None and column.type == "tsvector" and any(column.name in each.assigns for each in firings)
        if column.is_key or column.generated or not column.name or kept:
            continue
        if node is None:
            return False
        if node.is_plain():
            plain += 1
        elif _is_op(column, node):
            computed += 1
        elif not column.bookkeeping:
            return False
    return plain >= 2 or (plain >= 1 and plain + computed >= 3)


def _is_op(column: Column, node: Node) -> bool:
    return node.is_column(column.name) or any(
        kind.accepts(column) and kind.recognise(column, node, ()) for kind in FORMS.values()
    )


def _always_changes(form: Form | None) -> bool:
    return form is not None and form.constant_sum() not in (None, "", "0")


def _agree(column: Column, found: list[Form | None]) -> list[Form] | None:
    if column.declared:
        kind = FORMS[column.declared]
        return [kind(column)] if kind.accepts(column) else None
    forms = [form for form in found if form and found[0] and form.op is found[0].op]
    return forms if len(forms) == len(found) else None


def _choose(forms: list[Form], before: str | None, after: str | None) -> Form | None:
    """The form that the images point to."""
    fitting = [form for form in forms if form.fits(before, after)]
    return fitting[0].either(fitting[1:]) if fitting else None
