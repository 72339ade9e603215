"""A one-cell table, t(id, c), and short ways to tell its history."""

from gmonk.analysis import Code, Definitions, Inference, Origin, TableName, shape_of
from gmonk.ops import Cell, Column

KEY = Column("id", "int4", -1, is_key=True)
TABLE = TableName(1, 1, 1, 20_000, "public", "t", (), ())
BUILT_IN = """abs array_append array_cat array_prepend count greatest jsonb_build_object jsonb_set jsonb_insert length
    lower max now round sum to_jsonb upper unnest cardinality array_remove jsonb_strip_nulls"""
DEFINITIONS = Definitions(BUILT_IN.split())
for number, name in enumerate(["t", "a", "o", "price"], 1):
    DEFINITIONS.name_table(TABLE._replace(relation=number, table=name))
DEFINITIONS.name_table(TABLE._replace(relation=5, schema="s", table="price"))
CODE = Code(DEFINITIONS, 2)


def numeric(precision, scale):
    return Column("c", "numeric", (precision << 16 | scale & 0x7FF) + 4)


def column(kind):
    return kind if isinstance(kind, Column) else Column("c", kind, -1)


def shape(text, kind="u", ordinal=0):
    return shape_of(CODE, TABLE, kind, Origin(text, ordinal))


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
