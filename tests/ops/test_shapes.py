import subprocess
import sys
import time

import pytest

from gmonk.analysis import UNKNOWN, Inference, Read
from gmonk.ops import Column, Op, op_of
from gmonk.sqlparse.lexer import redact
from tests.ops.stories import KEY, shape, write

N, NOTE = Column("n", "int4", -1), Column("note", "text", -1)


def codes(text, ordinal=0, after=("1", "105", "a"), columns=(KEY, N, NOTE)):
    before = ("1", "100", "a", "then")[: len(columns)]
    return Inference(shape(text, ordinal=ordinal), columns).codes(before, after)


@pytest.mark.parametrize(
    "text",
    [
        "update t set n = n + 5",
        "update only public.t as x set n = 5 + x.n where x.id = 1;",
        'UPDATE "t" SET "n" = COALESCE("t"."n", 0) + $1 WHERE "t"."id" = $2',
        "update t set n = (n::bigint - -5)::int /* a /* nested */ comment */ -- and another",
        "update t set (n) = row(n + 5)",
        "update t set n = n + new.n - old.n where id = new.id",
        "update t set n = t.n + o.n from o where o.id = t.id",
        "update t set n = n + (select sum(o.n) from o)",
        "insert into t values (1, 5) on conflict (id) do update set n = t.n + excluded.n",
        "merge into t using o on t.id = o.id when matched then update set n = t.n + o.n "
        "when not matched then insert values (1)",
        "with done as (update t set n = n + 5 returning *) select * from done",
        "prepare p as update t set n = n + $1",
        "explain analyze update t set n = n + 5",
        "update t set n = n + 5, id = id",
    ],
)
def test_an_increment_is_recognised_however_it_is_spelled(text):
    assert codes(text) == codes(redact(text)) == ".a."


@pytest.mark.parametrize(
    "text",
    [
        "update t set n = 105",
        "update t set n = n + 3",
        "update t set n = 205 - n",
        "update t set n = n + n / 20",
        "update t set n = greatest(n + 5, 0)",
        "update t set n = n + (select x.n / 20 from t x where x.id = 1)",
        "update t set n = t.n + s.d from (select id, n / 20 as d from t) s where s.id = t.id",
        "update t x set n = t.n + 5 from t",
        "insert into t values (1, 100) on conflict (id) do update set n = excluded.n + 5",
        "merge into t using o on t.id = o.id when matched and o.up then update set n = t.n + 5 "
        "when matched then update set n = 105",
        "with a as (update t set n = 105 where id = 1) update t set n = n + 5",
    ],
)
def test_anything_else_is_a_set(text):
    assert codes(text) == ".s."


@pytest.mark.parametrize(
    "text",
    [
        "update t set n = n + unheard_of(id)",
        "update other.t set n = n + 5",
        "execute prepared_earlier",
        "update t set note = 'a'",
    ],
)
def test_what_cannot_be_read_or_does_not_fit_the_images_assigned_every_column(text):
    assert codes(text) == ".ss"


@pytest.mark.parametrize(
    ("expression", "kind", "before", "after"),
    [
        ("c + 1", "date", "2020-01-01", "2020-01-02"),
        ("c + $1", "int4", "1", None),
        ("c + $1", "int4", None, "1"),
        ("c::int + 1", "numeric", "1", "2"),
        ("c || '[2]'", "jsonb", "[1]", "[1, 2]"),
        ("c || '{\"a\": 1}'", "jsonb", "{}", '{"a": 1, "by_trigger": 1}'),
        ("jsonb_set(c, '{a}', c -> 'b')", "jsonb", '{"b": 1}', '{"a": 1, "b": 1}'),
        ("array[1] || c", "_int4", "{1}", "{1,1}"),
        ("c || array[[3,4]]", "_int4", "{{1,2}}", "{{1,2},{3,4}}"),
        ("c || 'x'", "text", "a", "ax"),
    ],
)
def test_the_type_and_the_images_must_agree_with_the_statement(expression, kind, before, after):
    assert write(expression, before, after, kind).op is Op.SET


def test_assigning_the_old_value_is_a_write_except_in_a_save():
    stamped = (KEY, N, NOTE, Column("updated_at", "timestamptz", -1, bookkeeping=True))
    assert codes("update t set note = 'a'", after=("1", "100", "a")) == "..s"
    assert codes("update t set id = 1, n = 105, note = 'a'") == ".s."
    assert codes("update t set n = n + 5, note = 'a'") == ".as"
    for assignments, expected in [
        ("n = $1, note = $2", ".ss."),
        ("n = $1, note = $2, updated_at = now()", ".s.."),
        ("n = n + 5, note = $1, updated_at = $2", ".a.."),
    ]:
        assert codes(f"update t set {assignments}", after=("1", "105", "a", "then"), columns=stamped) == expected


def test_settings_and_generated_columns_override_the_statement():
    columns = (KEY, Column("n", "int4", -1, declared=Op.ADDITIVE), Column("note", "text", -1, generated=True))
    assert codes("update t set n = 105", after=("1", "105", "b"), columns=columns) == ".a"
    assert Inference(UNKNOWN, columns).codes(("1", "1"), ("1", "2")) == ".a"
    assert [op_of(code) for code in "a!"] == [Op.ADDITIVE, Op.SET]


ADD, PUT = "update t set n = n + 5", "update t set n = 105"


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ([ADD, "update o set x = ';'", PUT], "asas"),
        (["begin", "savepoint s", PUT, "rollback to s", ADD, "commit"], "aa"),
        ([PUT, "rollback", ADD], "aa"),
        ([PUT, ADD, "commit", ADD], "ss"),
        ([ADD, PUT, "commit", ADD, PUT, "commit"], "as"),
        (["select gmonk.step('one'), now()", ADD, PUT], "as"),
        (["select mine()", ADD, PUT], "as"),
        (["execute earlier", ADD, PUT], "ss"),
        ([ADD, "do $$ begin perform 1; end $$", PUT], "as"),
        (["call mine()", ADD, "update t set n = n + 7"], "as"),
        ([f"prepare p as {PUT}", f"explain {PUT}", ADD, "execute p"], "as"),
        ([f"create function f() returns void begin atomic {PUT}; {PUT}; end", ADD], "aa"),
        ([f"{ADD} where id = mine()"], "ss"),
    ],
)
def test_the_ordinal_picks_the_statement_where_that_is_certain(statements, expected):
    assert "".join(codes("; ".join(statements), ordinal)[1] for ordinal in range(len(expected))) == expected


def test_a_shape_says_what_was_read():
    quoted = shape("insert into t select 1, n from price where id in (1, '2')", "i")
    assert quoted.reads == [Read(None, "price", frozenset({"id", "n"}), {"id": frozenset({"1", "2"})})]

    joined = shape("update t set n = p.n * t.qty, note = note || 'x' from s.price p where p.id = t.price and t.ok")
    assert joined.reads == [Read("s", "price", frozenset({"id", "n", "note"}), {}, {"id": "price"})]
    assert (joined.chooses_by, joined.inputs("n"), joined.inputs("note")) == ({"price", "ok"}, {"qty"}, {"note"})

    moved = shape("with gone as (delete from a where id = 1 or id = $1 returning *) insert into t table gone", "i")
    assert moved.reads == [Read(None, "a", None)]

    merge = "merge into t using o on o.id = t.id and o.k = 1 when matched then delete when not matched then insert "
    merge += "values (o.id)"
    assert shape(merge, "d").reads[0].joined == {"id": "id"}
    assert shape(merge, "i").reads == [Read(None, "o", frozenset({"id", "k"}))]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "t ; ;",
        "update t set",
        "update t set n = 'open",
        "update t set n = 1 /* open",
        "update t set n = \0",
        'update t set "\ud800" = 1',
        pytest.param("update t set n = n" + " + 1" * 50_000, id="operators"),
        pytest.param("update t set n = n" + " + 1" * 600, id="fewer operators"),
        pytest.param("update t set n = n" + "::int" * 50_000, id="casts"),
        pytest.param("update t set n = " + "(" * 50_000 + "1" + ")" * 50_000, id="parentheses"),
        pytest.param("update t set n = 1 from (select 1, 1" + " union select 1, 1" * 30_000 + ") s", id="unions"),
    ],
)
def test_garbage_and_monsters_have_no_shape(text):
    assert not shape(text).known


def test_long_but_ordinary_texts_take_linear_time():
    started = time.process_time()
    rows = ", ".join(f"({n}, -{n}, 'x')" for n in range(20_000))
    assert codes(f"insert into t values {rows} on conflict (id) do update set n = t.n + excluded.n") == ".a."
    assert codes(f"{ADD} where " + " or ".join(f"id = {n}" for n in range(2_000))) == ".a."
    script = "".join(f"update t set n = n + {n} where id = {n};" for n in range(20_000))
    assert all(codes(script, n, ("1", str(100 + n), "a")) == ".a." for n in range(0, 20_000, 2))
    assert time.process_time() - started < 10


def test_redaction_leaves_no_literal_and_no_comment():
    text = "update t2 set a = E'it\\'s', \"b'1\" = $q$ 'x' $q$::varchar(3), c = date'2020' where x=$1 and y=.5--z"
    assert redact(text) == 'update t2 set a = $2, "b\'1" = $3::varchar(3), c = date $4 where x=$1 and y=$5 '
    assert redact("select U&'a', x'1f', 'a'\n'b'and 0x1F") == "select $1, $2, $3 and $4"
    assert redact("select 'secret") == ""


def test_importing_the_package_loads_no_parser():
    subprocess.run([sys.executable, "-c", "import sys, gmonk.ops; assert 'pglast' not in sys.modules"], check=True)
