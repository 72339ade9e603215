"""Strategies for single statements. Values are few, so that writes meet on a cell and often repeat its value."""

from hypothesis import strategies as st

from tests.histories import arrivals
from tests.histories.arrivals import Dml
from tests.histories.model import Save, Sql
from tests.histories.schemas import TRIGGERS

pick = st.sampled_from
IDS = pick([1, 1, 1, 1, 2, 3, 4])
AMOUNTS, LEVELS, WORDS = ("int", 10, 50, 80, 120), ("int", 100, 110, 0), ("text", "a", "b")
DOCUMENTS = ("jsonb", '{"a": 1}', '{"a": 0}', '{"b": 1}', '{"a": 1, "b": 1}', '{"o": {"y": 1}}')

# By the columns that they are about: an assignment, and its operand's type and values. `@` qualifies a column.
ASSIGNMENTS = {
    "counter": [
        ("n = @n + $1", AMOUNTS), ("n = @n - $1", AMOUNTS), ("n = $1 + @n", AMOUNTS), ("n = $1", LEVELS),
        ("n = coalesce(@n, 0) + $1", AMOUNTS), ("n = @n * $1", ("int", 2, 3)), ("n = @n", None), ("n = null", None),
        ("n = greatest(@n - $1, 0)", AMOUNTS), ("n = case @id when 1 then @n - $1 else @n + $1 end", AMOUNTS),
    ],
    "derived": [
        ("n = @n + $1", AMOUNTS), ("fee = $1", ("int", 2, 1)), ("n = @n - @fee", None), ("fee = @fee + 1", None),
        ("note = @n::text", None), ("tier = $1", ("text", "high", "low")), ("n = @fee, fee = @n", None),
    ],
    "money": [
        ("m = @m + $1", ("numeric", "0.25", "19.99", "0.005")), ("m = @m * $1", ("numeric", "2", "1.1", "0.5")),
        ("m = @m / $1", ("numeric", "2", "3")), ("m = $1", ("numeric", "10.25", "0")),
    ],
    "text": [
        ("note = $1", WORDS), ("note = $1, fee = 2", WORDS), ("note = @note || $1", WORDS), ("note = null", None),
        ("note = @note", None), ("note = case @note when 'a' then 'b' else 'a' end", None),
    ],
    "document": [
        ("doc = @doc || $1", DOCUMENTS), ("doc = coalesce(@doc, '{}') || $1", DOCUMENTS), ("doc = $1", DOCUMENTS),
        ("doc = @doc - $1", WORDS), ("doc = jsonb_set(@doc, '{o,x}', $1)", ("jsonb", "1", "0")),
        ("doc = @doc #- '{o,x}'", None), ("doc['b'] = $1", ("jsonb", "1", "2")),
        ("doc = jsonb_set(@doc, '{a}', to_jsonb((@doc ->> 'a')::int + 1))", None),
        ("doc = coalesce(@doc, jsonb_build_object('c', 1)) || $1", DOCUMENTS),
    ],
    "array": [
        ("tags = array_append(@tags, $1)", ("int", 1, 2, 0)), ("tags = @tags || $1", ("int[]", "{1}", "{2,1}", "{}")),
        ("tags = array_remove(@tags, $1)", ("int", 1, 0)), ("tags = $1", ("int[]", "{0}", "{0,1}")),
    ],
    "keys": [
        ("team = $1", ("int", 2, 1, 3)), ("team = null", None), ("code = $1", ("text", "r", "p", "q")),
        ("id = $1", ("int", 4, 1, 2)),
    ],
}  # fmt: skip
GUARDS = {
    "counter": ["@n >= 100", "@n >= 120", "@n < 110", "affords(@id, 110)"],
    "derived": ["@n - @fee >= 100", "@fee = 1", "@tier = 'low'"],
    "money": ["@m > 10.25"],
    "text": ["@note = 'a'", "@note = 'b'", "@note is not null"],
    "document": ["@doc ->> 'a' = '1'", "@doc ? 'b'"],
    "array": ["1 = any (@tags)", "not @tags @> '{2}'"],
    "keys": ["@team = 1", "@code = 'p'"],
}
TOPICS = ("counter", "rows", *ASSIGNMENTS, "rows", "teams", "log", "copies")
COMMUTING = [
    ("n = @n + $1", AMOUNTS), ("n = @n - $1", AMOUNTS), ("m = @m + $1", ("numeric", "0.25", "19.99")),
    ("tags = array_append(@tags, $1)", ("int", 1, 2, 3)),
]  # fmt: skip

NEW_ITEM = "(id, team, n, fee, m, note, doc, tags) values ({id}, {team}, 100, 1, 10.25, 'a', '{{\"a\": 0}}', '{{0}}')"
TEAMS = [
    "delete from team where id = $1",
    "insert into team values ($1, 'z', 0, 0)",
    "update team set id = 3 where id = $1",
    "update team set name = 'z' where id = $1",
    "update team set total = total + 5 where id = $1",
    "update team set items = 0 where id = $1",
    "with gone as (delete from team where id = $1 returning id) insert into team select id, 'new', 0, 0 from gone",
]
LOG = [
    "insert into log (id, word) values ($1, 'a')",
    "delete from log where ctid = (select ctid from log where id = $1 and word = 'a' limit 1)",
    "delete from log where id = $1",
    "update log set word = 'b' where id = $1",
]
# A statement that writes one row from others, and a query for what it takes from them.
COPIES = [
    ("insert into log select 3, 'c', n from item where id = 1", "select n from item where id = 1 order by 1"),
    ("update item set n = (select max(n) from item i where i.id = 1) where id = 2",
     "select max(n) from item where id = 1"),
    ("update team set total = (select count(*) from item) where id = 2", "select count(*) from item"),
    ("update item set note = t.name from team t where t.id = 1 and item.id = 1", "select name from team where id = 1"),
]  # fmt: skip
TRUNCATES = ["truncate item", "truncate log", "truncate team cascade"]
ADJUST = "create or replace function adjust(who int, x int) returns void language sql as 'update item set {}'"
DDL = [
    "alter table item add extra int default 7",
    "alter table item add extra int not null default 7; alter table item alter extra drop default",
    "alter table item drop note cascade",
    "alter table item rename note to remark",
    "alter table item alter n type bigint",
    "alter table item alter n type int using n * 2",
    "alter table item alter m type numeric(12, 1)",
    "alter table item alter note set not null",
    "alter table item alter tier set default 'new'",
    "alter table item add constraint small check (n <= 150)",
    "create index inverse on item ((1000 / n))",
    "drop table log",
    "alter table log rename to old_log; create table log as table old_log",
    ADJUST.format("n = x where id = who"),
    ADJUST.format("n = n - x where id = who and n >= x"),
    "drop function adjust",
    "create or replace view item_view as select * from item where n >= 110",
    "create or replace view large_item as select * from item",
    "drop view large_item",
    TRIGGERS["clamp"],
    TRIGGERS["derive"],
]


def qualified(text, qualifier):
    return text.replace("@>", "\0").replace("@", qualifier).replace("\0", "@>")


def one_row(design, id):
    return f"@id = {id}" + " and @region = 1" * (design.key == "composite")


@st.composite
def assignments(draw, design, choices, guards=(), forms=("update",) * 5 + ("many", "upsert", "merge"), ids=IDS):
    assignment, operand = draw(pick(choices))
    operands = ((draw(pick(operand[1:])), operand[0]),) if operand else ()
    id, form = draw(ids), draw(pick(forms))
    row = one_row(design, id)
    guard = draw(pick([None] * 3 * len(guards) + list(guards))) if guards else None
    also = f" and {guard}" if guard else ""
    new = NEW_ITEM.format(id=id, team=1)
    if form == "upsert" and design.key_columns:
        text = f"insert into item {new} on conflict ({design.key_columns}) do update set {assignment}"
        text += f" where {guard}" if guard else ""
    elif form == "merge":
        text = f"merge into item using (select) s on {row} when matched{also} then update set {assignment}"
        text += f" when not matched then insert {new}"
    elif form == "many":
        row = draw(pick(["@id in (1, 2)", "true", "@id >= 2"]))
        text = f"update item set {assignment} where {row}{also}"
    else:
        text = f"update item set {assignment} where {row}{also}"
    rounds = None
    if assignment.startswith("m = @m"):
        exact = assignment[4:].replace("$1", operands[0][0])
        rounds = qualified(f"select bool_or({exact} <> round({exact}, 2)) from item where {row}", "")
    qualifier = "" if text.startswith("update") else "item."
    return Dml(qualified(text, qualifier), operands, None if form == "many" else qualified(row, ""), rounds=rounds)


@st.composite
def row_writes(draw, design):
    id = draw(pick([4, 1]))
    insert = "insert into item " + NEW_ITEM.format(id="$1", team=draw(pick([1, 2])))
    delete = qualified(f"delete from item where {one_row(design, '$1')}", "")
    rare = [f"{insert} on conflict do nothing", f"{delete} and n >= 100", "delete from item where id >= $1"]
    return Dml(draw(pick([insert, delete] * 3 + rare)), ((id, "int"),))


def dml(design, topic):
    if topic in ASSIGNMENTS:
        return assignments(design, ASSIGNMENTS[topic], GUARDS[topic] + GUARDS["counter"][:1] + GUARDS["text"][:1])
    if topic == "rows":
        return row_writes(design)
    if topic == "copies":
        return pick([Dml(text, copies=source) for text, source in COPIES]) | dml(design, "counter")
    texts = {"teams": TEAMS, "log": LOG}[topic]
    return pick([Dml(text, ((id, "int"),)) for text in texts for id in (1, 2)])


def arriving(dmls, ways):
    return st.builds(lambda each, way: way(each), dmls, pick(ways))


def saves(design, changes):
    return pick([Save(qualified(one_row(design, 1), ""), *change) for change in changes])


def special(design):
    """What has only one way to arrive."""
    row = qualified(one_row(design, 1), "")
    variable = f"do $$ declare v int; begin select max(n) into v from item where {row}; update item set {{}}; end $$"
    texts = [variable.format(f"{assignment} where {row}") for assignment in ("n = v + 10", "fee = v", "n = n + v")]
    texts += ["select adjust(1, 10)", "select adjust(1, 110)", *TRUNCATES]
    return pick([Sql(text) for text in texts]) | saves(design, [("note", "b"), ("n", 110), ("fee", 1)])


def schema_changes(design):
    texts = list(DDL)
    for name in design.triggers:
        texts += [f"drop trigger {name} on item", f"alter table item disable trigger {name}"]
        if name != "search":
            texts.append(
                f"create or replace function {name}() returns trigger language plpgsql as 'begin return new; end'"
            )
    return pick([Sql(text) for text in texts])


def commuting(design):
    """Increments and appends by every readable route, and merges on keys that nothing else writes."""
    ids = pick([1, 1, 2])
    relative = assignments(design, COMMUTING, forms=("update", "update", "many", "upsert"), ids=ids)
    merge = pick(["doc = @doc || '{{\"k{}\": 1}}'", "doc = jsonb_set(@doc, '{{o,k{}}}', '2')"])
    return lambda number: (
        arriving(relative, arrivals.READABLE)
        | arriving(
            merge.flatmap(lambda form: assignments(design, [(form.format(number), None)], forms=("update",), ids=ids)),
            [arrivals.literal],
        )
    )
