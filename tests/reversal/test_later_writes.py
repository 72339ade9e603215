"""What an undo makes of the writes that came after it."""

import pytest

CELLS = """
create table t(id int primary key, n int, price numeric(8, 2), doc jsonb, tags text[], note text, updated_at date);
insert into t values (1, 100, 19.99, '{"a": 1, "o": {"x": 1}}', '{x}', 'a', '2020-01-01');"""


@pytest.mark.parametrize(
    ("agent", "later", "status"),
    [
        ("n = n + 10", ["n = coalesce(t.n, 0) - 10"], "ready"),
        ("n = n + 10", ["n = n * 2"], "drift"),
        ("n = n + 10", ["n = n + n / 10"], "drift"),
        ("n = n + 10", ["n = 50", "n = 110"], "drift"),
        ("n = 110", ["n = n + 5"], "drift"),
        ("n = n + 100", ["n = n - 150 where n >= 150"], "drift"),
        ("n = n - 10", ["n = n - 80 where n >= 80"], "ready"),
        ("n = n - 10", ["n = n + 2147483557"], "drift"),
        ("price = price * 1.1", ["price = price * 3"], "ready"),
        ("doc = doc - 'a'", ["doc = jsonb_set(doc, '{o,y}', '2')", "doc['b'] = '3'"], "ready"),
        ("doc = jsonb_set(doc, '{o,x}', '2')", ["""doc = doc || '{"o": 1}'"""], "drift"),
        ("tags = tags || array['x', null]", ["tags = array_append(tags, 'x')"], "ready"),
        ("doc = doc - 'a'", ["doc['b'] = '3' where doc #>> '{o,x}' = '1' and doc ? 'o'"], "ready"),
        ("doc = doc #- '{o,x}'", ["""doc['b'] = '3' where doc @> '{"o": {}}'"""], "drift"),
        ("""doc = doc || '{"a": 1, "b": 2, "c": 3}'""", ["doc['a'] = '5'", "doc = doc - 'b'"], "ready"),
        ("tags = tags || '{y}'", ["tags = tags || '{z}' where not 'z' = any (tags)"], "ready"),
        ("tags = tags || '{y}'", ["tags = tags || '{z}' where 'y' = any (tags)"], "drift"),
        ("n = n + 1; update t set n = 5; update t set n = n + 1", ["n = 100"], "drift"),
        ("n = 4; update t set n = 5", ["n = 100"], "noop"),
        ("note = 'b'", ["note = 'b'"], "drift"),
        ("note = 'b'", ["note = 'a'"], "noop"),
        ("note = 'b', updated_at = '2021-01-01'", ["n = 0, updated_at = '2022-01-01'"], "ready"),
    ],
)
def test_one_cell(story, agent, later, status):
    s = story(CELLS).agent(f"update t set {agent}")
    for assignment in later:
        s.other(f"update t set {assignment}")
    assert s.undo() == status
    s.is_as_if(*([1] if status == "ready" else []))
    if status == "drift":
        assert f"public.t (id=1).{agent.split()[0]} was" in s.reasons
        assert "untagged write" in s.reasons


def test_an_action_that_stays_holds_back_older_ones_and_is_never_torn(story):
    s = story().agent("update t set note = 'x' where id = 1").agent("update t set note = 'y' where id < 3")
    s.agent("update t set n = 0 where id = 3").other("update t set note = 'theirs' where id = 2")
    assert s.undo() == "drift drift ready"
    s.is_as_if(3)
    assert s.undo(partial=True) == "ready drift noop"
    s.is_as_if(1, 2, 3)
    assert s.undo(force=True) == "noop drift noop"
    s.is_as_if(1, 2, 3, 4)
    overwritten = "select overwritten from gmonk.audit_log order by id desc limit 1"
    assert s.rows(overwritten) == [([{"table": "public.t", "key": {"id": "2"}, "values": {"note": "theirs"}}],)]
    assert s.undo("undo") == "ready"
    s.is_as_if(1, 2, 3)


def test_force_composes_what_commutes_and_brings_back_a_deleted_row(story):
    s = story().agent("update t set n = n + 10, note = 'x' where id < 3")
    s.other("update t set n = n + 5, note = 'theirs' where id = 1").other("delete from t where id = 2")
    assert s.undo(force=True) == "drift"
    assert s.rows("select n, note from t order by id") == [(105, "a"), (200, "b"), (300, "c")]


def test_only_the_newest_reversal_can_be_reversed(story):
    s = story().agent("update t set n = n + 10")
    s.undo()
    first = s.run_id("undo")
    s.undo("undo")
    s.undo()
    assert s.world.gmonk("reverse-run", first).statuses == ["noop"]
    s.is_as_if(1)


def test_an_orm_save_writes_only_what_it_changed(story):
    s = story().agent("update t set n = 7 where id = 1").other("update t set n = %s, note = %s where id = 1", 7, "new")
    assert s.undo() == "ready"
    assert s.rows("select n, note from t where id = 1") == [(100, "new")]


def test_the_same_value_counts_through_a_view(story):
    s = story().other("create view v as table t").agent("update t set note = 'x'").other("update v set note = 'x'")
    assert s.undo() == "drift"


@pytest.mark.parametrize(("later", "status"), [("n = 500", "drift"), ("n = n + 5", "ready")])
@pytest.mark.parametrize("nested", ["t", "t1"])
def test_a_triggers_update_is_not_taken_for_the_statement_that_fired_it(story, nested, later, status):
    s = story(f"""
        create table t(id int primary key, n int) partition by list (id); create table t1 partition of t default;
        insert into t values (1, 100), (2, 0);
        create function f() returns trigger language plpgsql as $$ begin
            update {nested} set n = n + new.id where id = 2; return new; end $$;
        create trigger f before update on t for each row when (new.id = 1) execute function f()""")
    assert s.agent("update t set n = n + 10 where id = 1").other(f"update t set {later} where id = 1").undo() == status
    s.is_as_if(*([1] if status == "ready" else []))


@pytest.mark.parametrize(
    ("agent", "later"),
    [
        ("insert into t values (4); update t set n = 1 where id = 4", "delete from t where id = 4"),
        ("insert into t values (4); delete from t where id = 4", "insert into t values (4, 1)"),
        ("update t set n = 1 where id = 1; delete from t where id = 1", "insert into t values (1, 100, 'a')"),
    ],
)
def test_an_actions_changes_to_one_row_are_judged_by_their_net_effect(story, agent, later):
    s = story().agent(agent).other(later)
    assert s.undo(force=True) == "noop"
    s.is_as_if()


def test_partial_leaves_a_row_whole(story):
    s = story().agent("update t set n = n + 1; update t set note = 'x'").other("update t set note = 'y' where id = 2")
    assert s.undo(partial=True) == "drift"
    assert s.rows("select n, note from t order by id") == [(100, "a"), (201, "y"), (300, "c")]


def test_the_lock_column_is_incremented(story):
    s = story("create table t(id int primary key, n int, lock_version int); insert into t values (1, 0, 1), (2, 0, 1)")
    s.agent("update t set n = n + 1, lock_version = 2").other("update t set n = n + 5, lock_version = 3 where id = 2")
    assert s.agent("update t set n = n + 1 where id = 1").undo() == "ready ready"
    assert s.rows("table t order by id") == [(1, 0, 3), (2, 5, 4)]


def test_equal_rows_with_no_key(story):
    s = story("create table k(a int, b text); insert into k values (1, 'x'), (1, 'x'), (2, null)")
    s.agent("update k set a = 2, b = null where ctid = (select min(ctid) from k)").agent(
        "insert into k values (1, 'x')"
    )
    s.agent("insert into k values (7, 'y')").other("insert into k values (7, 'y')")
    s.other("delete from k where ctid = (select max(ctid) from k where a = 7)")
    assert s.undo() == "ready ready drift"
    s.is_as_if(1, 2)


MANY = """
create table t(id int primary key, n int, m numeric, f float8, note text, updated_at date);
insert into t select g, g, g * 1.5, g, 'a', '2020-01-01' from generate_series(1, 1200) g"""


@pytest.mark.parametrize(
    ("agent", "later", "status"),
    [
        ("n = n + id, m = m - 0.5, note = 'b'", ["n = n - 3, f = 0", "m = m + 0.25 * id"], "ready"),
        ("n = n + 1, updated_at = '2021-01-01'", ["n = n + 1, updated_at = '2022-01-01' where id > 5"], "ready"),
        ("m = m + 0.125", ["m = m + 1"], "ready"),
        ("n = n + 5", ["n = n + 1", "n = n - 3 where id = 1 and n >= 3"], "drift"),
        ("n = n + 5", ["n = n + 1", "n = n where id = 700"], "ready"),
        ("n = n + 5", ["n = n + 1", "n = 706 where id = 700"], "drift"),
        ("n = n + 5", ["f = 0", "note = 'big' where n > 1203"], "drift"),
        ("note = 'b'", ["n = 1", "note = 'b' where id = 700"], "drift"),
        ("n = n - 5", ["n = n + 1", "n = n + 2147483650 - id where id = 700"], "drift"),
    ],
)
def test_many_rows_are_judged_as_one_is(story, agent, later, status):
    s = story(MANY).agent(f"update t set {agent}")
    for assignment in later:
        s.other(f"update t set {assignment}")
    assert s.undo() == status
    s.is_as_if(*([1] if status == "ready" else []))
    if status == "ready":
        assert s.undo("undo") == "ready"
        assert s.undo() == "ready"
        s.is_as_if(1)


def test_a_bound_operand_proves_nothing_where_a_trigger_adjusts_the_column(story):
    s = story().other("""
        create function cap() returns trigger language plpgsql as $$ begin
            if new.n > 150 then new.n = 150; end if; return new; end $$;
        create trigger cap before update on t for each row execute function cap()""")
    s.agent("update t set n = n + 45 where id = 1").other("update t set n = n + %s where id = 1", 20)
    assert s.undo() == "drift"


def test_among_many_rows_a_same_value_write_through_a_view_is_drift(story):
    s = story(f"{MANY}; create view v as table t").agent("update t set note = 'b'").other("update t set n = 1")
    s.other("update v set note = 'b' where id = 700")
    assert s.undo() == "drift"
    s.is_as_if()


@pytest.mark.parametrize("removal", ["delete from t where id = 1", "update t set id = 8 where id = 1"])
def test_a_row_does_not_return_unasked_to_a_key_that_another_has_had_since(story, removal):
    s = story().agent("update t set id = 7 where id = 1").other("insert into t (id) values (1)").other(removal)
    assert s.undo() == "drift" and "had taken this one's key" in s.reasons
    s.is_as_if()
    s.undo(force=True)
    assert s.rows("select id, n from t where id in (1, 7)") == [(1, 100)]
