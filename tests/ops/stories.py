"""A one-cell table, t(id, c), and short ways to tell its history."""

from gmonk.ops import Cell, Column, Inference, shape_of

KEY = Column("id", "int4", -1, is_key=True)


def numeric(precision, scale):
    return Column("c", "numeric", (precision << 16 | scale & 0x7FF) + 4)


def column(kind):
    return kind if isinstance(kind, Column) else Column("c", kind, -1)


def shape(text, kind="u", ordinal=0):
    return shape_of(text, "public", "t", kind, ordinal)


def inference(expression, kind):
    text = expression if expression.startswith("update") else f"update t set c = {expression}"
    return Inference(shape(text), [KEY, column(kind)])


def write(expression, before, after, kind="int4", codes=None, inverse=False):
    return inference(expression, kind).writes(["1", before], ["1", after], codes, inverse)[0]


def history(kind, start, *steps):
    """The writes of steps given as (expression, value afterwards), oldest first."""
    befores = [start, *(after for _, after in steps)]
    return [write(expression, before, after, kind) for (expression, after), before in zip(steps, befores, strict=False)]


def without_first(writes):
    cell = Cell()
    for tag in range(len(writes) - 1, 0, -1):
        cell.keep(tag, writes[tag])
    return cell.undo(writes[0], writes[-1].after)
