"""A history as plain values: a schema, its first rows, and the writes and reversals that follow."""

from dataclasses import MISSING, dataclass, fields


class Printable:
    """The repr leaves out default values, so that a history prints as the short Python that makes it."""

    def __repr__(self):
        shown = [
            repr(value) if field.default is MISSING else f"{field.name}={value!r}"
            for field in fields(self)
            if (value := getattr(self, field.name)) != field.default
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, repr=False)
class Sql(Printable):
    """One message to the server.

    `copies` is a query for what it takes from rows other than those that it writes. `rounds` is a query for whether
    PostgreSQL will round its result, where the operand is bound.
    """

    text: str
    params: tuple | None = None
    copies: str | None = None
    rounds: str | None = None


@dataclass(frozen=True, repr=False)
class Save(Printable):
    """An ORM's save: the client reads a row, changes one column, and assigns all the columns outside the key."""

    where: str
    column: str
    value: object


@dataclass(frozen=True, repr=False)
class Write(Printable):
    """One transaction, by a run or, with None, by the application."""

    run: str | None
    statements: tuple[Sql | Save, ...]


@dataclass(frozen=True, repr=False)
class Undo(Printable):
    """`reverse-run`. In every reversal, `path` picks the one that commits among the paths that can take it."""

    run: str
    flag: str | None = None  # force, partial or by_value
    path: int = 0


@dataclass(frozen=True, repr=False)
class UndoPart(Printable):
    """`reverse-run` with a selection. A `seq` wraps around, and the rest go with the table."""

    run: str
    seq: int | None = None
    table: str | None = None
    column: str | None = None
    key: int | None = None
    where: str | None = None
    partial: bool = False
    path: int = 0


@dataclass(frozen=True, repr=False)
class Redo(Printable):
    """`reverse-run` of an earlier reversal, counting back from the newest."""

    back: int = 0
    path: int = 0


@dataclass(frozen=True, repr=False)
class Excise(Printable):
    """`excise`. A `seq` past the run's last action wraps around."""

    run: str
    seq: int
    path: int = 0


@dataclass(frozen=True, repr=False)
class Repair(Printable):
    """`rrr`, which excludes the action if there is no override."""

    run: str
    seq: int
    override: str | None = None
    path: int = 0


@dataclass(frozen=True)
class History:
    schema: tuple[str, ...]
    rows: str
    steps: tuple[Write | Undo | UndoPart | Redo | Excise | Repair, ...]
    routines: tuple[str, ...] = ()  # the views and functions that the statements use
    superuser: bool = True  # whether one installed gmonk
    commutes: bool = False  # all its writes commute, so gmonk may refuse nothing
    adopted: bool = False  # the runs' writes are made with no tag, and each is then adopted
    pruned: bool = False  # before each reversal, all the untagged history that is no evidence is pruned

    def as_test(self, name):
        """A test to paste into test_faults_found.py."""
        lines = [f"def test_{name}(check):", "    check(History("]
        for field in fields(self):
            value = getattr(self, field.name)
            if value == field.default:
                continue
            if isinstance(value, tuple):
                lines += [f"        {field.name}=(", *(f"            {each!r}," for each in value), "        ),"]
            else:
                lines.append(f"        {field.name}={value!r},")
        return "\n".join([*lines, "    ))  # fmt: skip"])
