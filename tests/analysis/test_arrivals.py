"""However a later update arrives, it is judged by what it assigned and read."""

import pytest

from tests.analysis.stock import ADD, HOLD, STOCK, judged, plpgsql

RUN_SQL = plpgsql("run_sql(q text) returns void", "execute q")
SELL = "update stock set qty = qty - 20 where id = 1"
REHOLD = "update stock set state = 'held', note = 'z' where id = 1"
WAYS = {
    "a view": ("create view v as select id, qty, state, note from stock", lambda s: s.replace("stock", "v")),
    "a view of a view that renames": (
        "create view v as table stock; create view w(k, q, s, n) as select id, qty, state, note from v",
        lambda s: (
            s.replace("stock", "w").replace("qty", "q").replace("state", "s").replace("note", "n").replace("id", "k")
        ),
    ),
    "a SQL function": (
        "",
        lambda s: f"create function f() returns void language sql as $$ select 1; {s} $$; select f()",
    ),
    "a standard body": ("", lambda s: f"create procedure p() begin atomic {s}; end; call p()"),
    "a loop over RETURNING": (
        "",
        lambda s: f"do $$ declare r record; begin for r in {s} returning id loop end loop; end $$",
    ),
    "a dynamic string": (RUN_SQL, lambda s: f"select run_sql($$update stock set sold = 1 where id = 2; {s}$$)"),
    "a block after a plain update": ("", lambda s: f"update stock set sold = 1 where id = 2; do $$ begin {s}; end $$"),
}


@pytest.mark.parametrize("way", WAYS)
def test_an_increment_is_kept_and_a_repeated_value_is_seen(story, way):
    setup, arrive = WAYS[way]
    assert judged(story(STOCK + setup).agent(ADD).other(arrive(SELL))) == "ready"
    assert judged(story(STOCK + setup).agent(HOLD).other(arrive(REHOLD))) == "repeated"


def test_an_update_in_a_function_that_an_untagged_update_calls(story):
    setup = STOCK + plpgsql("sell() returns jsonb", f"{SELL}; return '1'") + "insert into log values ('0')"
    assert judged(story(setup).agent(ADD).other("update log set entry = sell()")) == "ready"


TAKE = "update stock set qty = qty - 120 where id = 1"
QTY = "select qty from stock where id = 1"
READS = {
    "a parameter's default": (
        f"create function q() returns int language sql as '{QTY}';"
        + plpgsql("f(x int default q()) returns void", "update stock set sold = x where id = 1"),
        "read",
    ),
    "a setting": (
        plpgsql(
            "f() returns void",
            f"perform set_config('a.b', ({QTY})::text, true); update stock set sold = current_setting('a.b')::int",
        ),
        "read",
    ),
    "a constant setting": (plpgsql("f() returns void", f"perform set_config('a.b', 'c', true); {SELL}"), "ready"),
    "a variable": (
        plpgsql(
            "f() returns void",
            f"select qty into q from stock where id = 1; if q < 120 then raise 'only %', q; end if; {TAKE}",
            "q numeric(9, 1);",
        ),
        "read",
    ),
    "a record": (
        plpgsql(
            "f() returns void",
            f"select * into r from stock where id = 1; if r.qty > 99 then {TAKE}; end if",
            "r stock%rowtype;",
        ),
        "read",
    ),
    "another field of a record": (
        plpgsql(
            "f() returns void",
            f"select * into r from stock where id = 1; if r.state = 'new' then {TAKE}; end if",
            "r public.stock;",
        ),
        "ready",
    ),
    "FOUND": (
        plpgsql("f() returns void", f"perform from stock where qty > 99; if not found then return; end if; {TAKE}"),
        "read",
    ),
    "a lock": (
        plpgsql("f() returns void", f"perform * from stock where id = 1 for update; assert found; {TAKE}"),
        "ready",
    ),
    "a result for the client": (
        plpgsql("f() returns int", f"{TAKE} returning qty into q; return q", "q int;"),
        "ready",
    ),
    "a result that is checked": (
        plpgsql("f() returns void", f"{TAKE} returning qty into q; if q < 0 then raise 'short'; end if", "q int;"),
        "read",
    ),
    "a dynamic query": (
        plpgsql(
            "f() returns void", f"execute 'select max(qty) from stock' into q; if q > 99 then {TAKE}; end if", "q int;"
        ),
        "read",
    ),
    "a write that found no row": (
        plpgsql(
            "f() returns void",
            "update stock set qty = 0 where id = 1 and qty < 99; if not found then update stock set sold = 1; end if",
        ),
        "read",
    ),
    "a procedure's output": (
        "create procedure p(inout q int) language sql as 'select max(qty) from stock';"
        + plpgsql("f() returns void", f"call p(q); if q > 99 then {TAKE}; end if", "q int;"),
        "read",
    ),
    "STRICT": (
        plpgsql("f() returns void", f"select 1 into strict q from stock where qty > 99; {TAKE}", "q int;"),
        "read",
    ),
    "a cursor's position": (
        plpgsql(
            "f() returns void",
            "open c; move c; update stock set sold = 1 where current of c",
            "c cursor for select from stock order by qty desc for update;",
        ),
        "read",
    ),
    "EXISTS": (plpgsql("f() returns void", f"assert exists (select * from stock where id = 1); {TAKE}"), "ready"),
    "a function that it calls": (
        plpgsql("enough() returns void", "assert (select qty from stock where id = 1) > 99")
        + plpgsql("f() returns void", f"perform enough(); {TAKE}"),
        "read",
    ),
}


@pytest.mark.parametrize("way", READS)
def test_a_function_reads_what_decides_its_write(story, way):
    setup, expected = READS[way]
    assert judged(story(STOCK + setup).agent(ADD).other("select f()")) == expected


@pytest.mark.parametrize(
    ("setup", "agent", "later", "expected"),
    [
        (plpgsql("f(k int) returns void", TAKE), ADD, "select f(id) from stock where qty > 99", "read"),
        ("create view v as select * from stock where qty > 99", ADD, "update v set sold = 1", "read"),
        (
            "create function big(int) returns bool return (select qty > 99 from stock where id = $1)",
            ADD,
            "update stock set sold = 1 where big(id)",
            "read",
        ),
        (
            "create function fee() returns int return (select count(*) from log)",
            ADD,
            "update stock set qty = qty - fee() - 1",
            "ready",
        ),
        ("", ADD, "update stock set sold = qty", "read"),
        (
            "alter table stock add tag text generated always as (upper(note)) stored",
            ADD,
            f"{SELL} and tag = 'A'",
            "ready",
        ),
        (
            "alter table stock add constraint one unique (note)",
            ADD,
            "insert into stock (id, note) values (9, 'a') "
            "on conflict on constraint one do update set qty = stock.qty + 1",
            "ready",
        ),
        (
            "create function above(int, int) returns bool return (select qty > $2 from stock where id = $1);"
            "create operator >>> (function = above, leftarg = int, rightarg = int)",
            ADD,
            "update stock set sold = 1 where id >>> 99",
            "read",
        ),
        ("", ADD, "update stock set sold = 1 where qty > 10", "ready"),
        ("", ADD, "update stock set qty = case when id = 1 then qty - 1 else qty end", "ready"),
        ("", ADD, "update stock set qty = case when qty > 99 then qty - 1 else qty - 2 end", "read"),
        ("", HOLD, "update stock set sold = 1 where state in ('new', 'held')", "ready"),
        ("", HOLD, "update stock set sold = 1 where state <> 'new'", "read"),
        ("", HOLD, "update stock set state = state, sold = 1", "ready"),
        (
            "",
            "insert into stock values (3)",
            "insert into stock values (3) on conflict (id) do update set id = stock.id",
            "read",
        ),
        ("", HOLD, "update stock set state = case state when 'held' then 'new' else 'held' end where id = 1", "read"),
        ("", "update stock set id = 7 where id = 1", "update stock set sold = 1 where id = 7", "read"),
        (
            "create rule r as on delete to stock do instead " + REHOLD,
            HOLD,
            "delete from stock where id = 1",
            "repeated",
        ),
        ("", HOLD, "do $$ begin prepare p as update stock set sold = 1; end $$; execute p", "repeated"),
    ],
)
def test_what_a_later_write_read_of_the_row(story, setup, agent, later, expected):
    assert judged(story(STOCK + setup).agent(agent).other(later)) == expected


def test_a_guard_that_is_the_operand_itself_has_a_known_bound(story):
    debit = plpgsql("f(x int) returns void", "update stock set qty = qty - x where id = 1 and qty >= x")
    assert judged(story(STOCK + debit).agent(ADD).other("select f(50)")) == "ready"
    assert judged(story(STOCK + debit).agent(ADD).other("select f(51)")) == "read"


def test_each_foreign_key_action_assigns_its_own_column(story):
    told = story("""
        create table person(id int primary key); insert into person values (1), (2), (3), (4);
        create table job(id int primary key, a int references person on delete set null,
                         b int references person on delete set null, note text);
        insert into job values (1, 1, 3, ''), (2, 3, 4, '')""")
    assert judged(told.agent("update job set a = 2 where id = 1").other("delete from person where id = 3")) == "ready"


def test_excise_takes_along_what_a_variable_carried(story):
    told = story(
        STOCK
        + plpgsql(
            "f() returns void",
            "select qty into q from stock where id = 1; insert into log values (to_jsonb(q))",
            "q int;",
        )
    )
    told.agent(ADD).agent("select f()").agent("update stock set qty = 0 where id = 2")
    assert told.world.gmonk("excise", told.run_id("r1"), 1).applied == [f"{told.run_id('r1')}:{seq}" for seq in (1, 2)]
    told.is_as_if(1, 2)


def test_another_runs_copy_into_another_row_is_a_read(story):
    told = story(STOCK).agent(ADD).agent("insert into log select to_jsonb(qty) from stock", run="r2")
    assert judged(told) == "read" and "excise" in told.reasons
    assert told.undo("r2") == told.undo() == "ready"
    told.is_as_if(1, 2)


def test_an_override_may_not_change_what_a_later_write_went_by(story):
    told = (
        story(STOCK)
        .agent("update stock set note = 'x' where id = 1")
        .other("update stock set sold = 1 where state = 'new'")
    )
    assert not told.repair({1: HOLD}) and "(id=1).state" in told.reasons
    assert told.repair({1: ADD})
    told.is_as_if(replacing={1: ADD})


def test_the_runs_own_copy_that_stays_holds_back_its_source(story):
    told = story(STOCK).agent(ADD).agent("update stock set sold = (select qty from stock where id = 1) where id = 2")
    assert told.other("update stock set sold = sold + 1 where id = 2").undo() == "drift drift"


@pytest.mark.parametrize(
    ("setup", "copy"),
    [
        ("", "create temp table x as table stock; insert into log select to_jsonb(x) from x"),
        (
            "create function most() returns jsonb return (select to_jsonb(max(qty)) from stock);"
            "alter table log alter entry set default most()",
            "insert into log default values",
        ),
    ],
)
def test_excise_takes_along_a_copy_by_way_of_a_temporary_table_or_a_default(story, setup, copy):
    told = story(STOCK + setup).agent(ADD).agent(copy)
    assert len(told.world.gmonk("excise", told.run_id("r1"), 1).applied) == 2
    told.is_as_if(1, 2)


def test_a_repair_is_refused_where_a_join_might_now_find_another_row(story):
    told = story(STOCK + "create table flag(id int primary key, up bool); insert into flag values (1, true), (2, null)")
    told.agent("update flag set up = false where id = 2")
    told.agent("update stock set sold = 1 from flag where flag.id = stock.id and up")
    assert not told.repair({1: "update flag set up = true where id = 2"})
