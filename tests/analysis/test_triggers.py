"""A table's triggers assign and read on behalf of the write that fires them."""

import pytest

from tests.analysis.stock import ADD, HOLD, STOCK, judged, plpgsql, trigger

SELL = "update stock set qty = qty - 120 where id = 1"
FLOOR = trigger("before update", "new.qty := greatest(new.qty, 0); return new")
TOTAL = "create table total(n int); insert into total values (100);"
CLASSIC_AUDIT = """
    if tg_when <> 'AFTER' then raise 'only after'; end if;
    if tg_op = 'UPDATE' and tg_level = 'ROW' then
        entry.entry := to_jsonb(new.*) - 'note';
        if entry.entry = to_jsonb(old.*) then return null; end if;
    else raise exception 'unhandled %', tg_op;
    end if;
    insert into log values (entry.*); perform pg_notify('stock', row_to_json(new)::text); return null"""


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        (FLOOR, "read"),
        (trigger("before update", "select 'x', least(new.qty, 999) into new.note, new.qty; return new"), "read"),
        (trigger("before update", "new := jsonb_populate_record(new, '{}'); return new"), "read"),
        (trigger("before update", "r := new; r.qty := least(r.qty, 999); return r", "r record;"), "read"),
        (trigger("before update", "if new.qty >= 0 then return new; end if; return null"), "read"),
        (trigger("after update", "if to_jsonb(new) -> 'qty' < '0' then raise 'no'; end if; return null"), "read"),
        (trigger("after update", "raise 'short'", clause="for each row when (new.qty < 0)"), "read"),
        (
            trigger(
                "after update",
                "r := coalesce(new, old); if r.qty < 0 then insert into log values ('1'); end if; return null",
                "r record;",
            ),
            "read",
        ),
        (
            trigger("after update", "insert into log select to_jsonb(qty) from stock where id = new.id; return null"),
            "read",
        ),
        (
            plpgsql("warn(s stock) returns void", "if s.qty < 0 then insert into log values ('1'); end if")
            + trigger("after update", "perform warn(new); return null"),
            "read",
        ),
        (
            "alter table stock add low bool generated always as (qty < 0) stored;"
            + trigger(
                "after update",
                "insert into log values ('1'); return null",
                clause="for each row when (old.low <> new.low)",
            ),
            "read",
        ),
        (trigger("before update", "copy := new; copy.note := 'a'; return copy", "copy record;"), "ready"),
        (
            trigger("before update", "case tg_op when 'INSERT' then new.qty := 0; else null; end case; return new"),
            "ready",
        ),
        (trigger("before update", "if tg_op = 'UPDATE' then return new; end if; new.qty := 0; return new"), "ready"),
        (trigger("before update", "if to_jsonb(new) = to_jsonb(old) then return old; end if; return new"), "ready"),
        (trigger("before update of note", "new.qty := 0; return new"), "ready"),
        (trigger("before update", "if new.state <> old.state then new.qty := 0; end if; return new"), "ready"),
        (trigger("before insert or update", "if tg_op = 'INSERT' then new.qty := 0; end if; return new"), "ready"),
        (TOTAL + trigger("after update", "update total set n = n + new.qty - old.qty; return null"), "changed"),
        (
            TOTAL.replace("n int", "n int, id int primary key default 1")
            + trigger("after update", "update total set n = n - old.qty + coalesce(new.qty, 0); return null"),
            "ready",
        ),
        (
            trigger(
                "after update",
                "assert not exists (select from rows where qty < 0); return null",
                clause="referencing new table as rows for each statement",
            ),
            "read",
        ),
    ],
)
def test_a_later_debit_under_a_trigger(story, setup, expected):
    assert judged(story(STOCK + setup).agent(ADD).other(SELL)) == expected


def test_handing_on_the_whole_row_is_no_read(story):
    told = story(STOCK + trigger("after update", CLASSIC_AUDIT, "entry public.log;")).agent(ADD).other(SELL)
    assert told.undo() == "ready"
    assert told.rows("select qty, (select count(*) from log) from stock where id = 1") == [(-70, 1)]


@pytest.mark.parametrize("touch", ["moddatetime(modified)", "touch()"])
def test_the_common_triggers_leave_the_common_writes_ready(story, touch):
    told = story(f"""
        create extension if not exists moddatetime;
        create table page(id int primary key, title text, views int, price int, modified timestamptz, words tsvector);
        create table log(entry jsonb);
        {plpgsql("touch() returns trigger", "new.modified := clock_timestamp(); return new")}
        {plpgsql("audit() returns trigger", "insert into log values (to_jsonb(old)), (to_jsonb(new)); return null")}
        create trigger a before update on page for each row execute function {touch};
        create trigger b after update on page for each row execute function audit();
        create trigger c before insert or update on page for each row
            execute function tsvector_update_trigger(words, 'pg_catalog.simple', title);
        insert into page values (1, 'old', 0, 10, now())""")
    told.agent("update page set title = 'spam', views = views + 500").other("update page set views = views + %s", 1)
    told.other("update page set title = %s, views = %s, price = %s, modified = %s", "spam", 501, 12, "2030-01-01")
    assert told.undo() == "ready"
    assert told.rows("select title, views, price, words::text from page") == [("old", 1, 12, "'old':1")]


def test_a_search_vector_is_computed_from_its_other_columns_too(story):
    told = story("""
        create table page(id int primary key, title text, body text, n int, words tsvector);
        create trigger c before insert or update on page for each row
            execute function tsvector_update_trigger(words, 'pg_catalog.simple', title, body);
        insert into page values (1, 'old', 'text')""")
    assert judged(told.agent("update page set title = 'new'").other("update page set body = 'TEXT'")) == "read"


@pytest.mark.parametrize(
    "change",
    [
        "drop trigger fired on stock",
        "alter table stock disable trigger fired",
        plpgsql("fired() returns trigger", "return new"),
    ],
)
def test_a_write_is_judged_by_the_triggers_of_its_time(story, change):
    assert judged(story(STOCK + FLOOR).agent(ADD).other(SELL).other(change)) == "read"
    assert judged(story(STOCK + FLOOR).agent(ADD).other(change).other(SELL)) == "ready"


def test_a_function_that_is_replaced_before_a_write_commits_may_have_been_either(story):
    told = story(STOCK + FLOOR).agent(ADD)
    with told.world.connect() as open_transaction, open_transaction.transaction():
        open_transaction.execute(SELL)
        told.other(plpgsql("fired() returns trigger", "return new"))
    assert told.undo() == "drift"


def test_a_definition_that_no_hook_saw_is_unknown_until_it_is_noticed(story):
    told = story(STOCK + trigger("before update", "return new")).agent(ADD)
    hook = "alter event trigger gmonk_ddl_command_end {}"
    told.world.write(hook.format("disable"))
    told.other(FLOOR.partition("create trigger")[0])
    told.world.write(hook.format("enable always"))
    assert judged(told.other(SELL)) in ("changed", "read")


def test_a_later_write_went_through_the_runs_trigger(story):
    assert judged(story(STOCK).agent(FLOOR).other(SELL)) == "read"
    assert judged(story(STOCK).agent(FLOOR).other("delete from stock where id = 2")) == "ready"
    told = story(STOCK + "create function fee() returns int return 1")
    told.agent("create or replace function fee() returns int return 9").other("update stock set qty = qty - fee()")
    assert judged(told) == "read"


@pytest.mark.parametrize("kind", ["constraint trigger full_up after", "trigger full_up after"])
def test_a_trigger_that_might_have_refused_a_later_row(story, kind):
    check = plpgsql(
        "full_up() returns trigger", "if (select count(*) from stock) > 2 then raise 'full'; end if; return null"
    )
    setup = f"{STOCK} {check} create {kind} insert on stock for each row execute function full_up()"
    told = story(setup).agent("delete from stock where id = 1").other("insert into stock values (3)")
    assert judged(told) == "read" and "full_up" in told.reasons
    assert judged(story(setup).agent("delete from stock where id = 1").other(HOLD.replace("1", "2"))) == "ready"


def test_a_policy_is_a_test_of_the_row(story):
    told = story(STOCK + "alter table stock enable row level security; create policy p on stock using (state = 'held')")
    assert told.agent(HOLD).other("update stock set sold = 1").undo() == "drift"


def test_a_deferred_triggers_write_goes_with_the_step_that_fired_it(story):
    count = plpgsql("f() returns trigger", "update stock set sold = sold + 1; return null")
    told = story(
        f"{STOCK} {count} create constraint trigger late after insert on log initially deferred "
        "for each row execute function f()"
    )
    told.agent(f"select gmonk.step('a'); insert into log values ('1'); select gmonk.step('b'); {HOLD}")
    for seq in (1, 2):
        refused = told.world.gmonk("excise", told.run_id("r1"), seq)
        assert refused.applied == [] and "deferred trigger late" in refused.reasons
    assert told.undo() == "ready ready"
    assert told.rows("select sum(sold) from stock") == [(0,)]


@pytest.mark.parametrize(("filled", "expected"), [("to_tsvector('simple', note)", "ready"), ("null", "read")])
def test_a_search_vector_that_a_function_computes_on_every_update(story, filled, expected):
    setup = f"{STOCK} alter table stock add words tsvector; update stock set words = {filled};"
    told = story(setup + trigger("before update", "new.words := to_tsvector('simple', new.note); return new"))
    assert judged(told.agent("update stock set note = 'spam' where id = 1").other(SELL)) == expected


def test_a_write_in_place_of_one_to_a_view_may_have_read_anything(story):
    setup = (
        STOCK
        + "create view v as table stock;"
        + plpgsql("f() returns trigger", "update stock set sold = new.sold where id = old.id; return new")
    )
    told = story(setup + "create trigger f instead of update on v for each row execute function f()")
    assert judged(told.agent(HOLD).other("update v set sold = 1 where state = 'held'")) == "read"
