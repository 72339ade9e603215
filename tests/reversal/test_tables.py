"""Undo on tables of every shape: constraints, triggers, types and names."""

import pytest

FAMILY = """
create table p(id int primary key, boss int references p on delete cascade, code text unique);
create table c(id int primary key, p int references p on delete cascade on update cascade);
insert into p values (1, 2, 'a'), (2, 1, 'b'), (3, null, 'c'); insert into c values (1, 1), (3, 3);"""


@pytest.mark.parametrize(
    "damage",
    [
        "delete from p where id = 1",
        "update p set id = 9 where id = 3",
        "update p set code = code || '!'; update p set code = (array['b', 'a', 'c'])[id]",
        "delete from p where id = 3; insert into p values (3, 1, 'other'); insert into c values (9, 3)",
    ],
)
def test_cascades_cycles_and_swaps_come_back(story, damage):
    s = story(FAMILY).agent(damage)
    assert s.undo() == "ready"
    s.is_as_if(1)
    assert s.undo("undo") == "ready"
    s.is_as_if()


@pytest.mark.parametrize(
    ("damage", "later", "status", "named"),
    [
        ("insert into p values (4)", "insert into c values (4, 4)", "blocked", "public.c"),
        ("delete from c where id = 3", "delete from p where id = 3", "blocked", "public.p (id)=(3)"),
        ("update p set code = 'z' where id = 3", "insert into p values (4, null, 'c')", "blocked", "p_code_key"),
        ("delete from c where id = 3", "insert into c values (3, 1)", "drift", "public.c (id=3)"),
        ("update c set id = 4 where id = 3", "insert into c values (3, 1)", "drift", "public.c (id=3)"),
    ],
)
def test_what_would_break_a_constraint_stays_and_the_rest_goes(story, damage, later, status, named):
    s = story(FAMILY).agent(damage).agent("update p set code = 'x' where id = 1").other(later)
    assert s.undo() == f"{status} ready"
    assert named in s.reasons
    s.is_as_if(2)


@pytest.mark.parametrize(
    ("constraint", "damage", "later"),
    [
        ("check (n >= 0)", "update t set n = n + 50 where id = 1", "update t set n = n - 120 where id = 1"),
        ("unique (note) deferrable", "delete from t where id = 1", "update t set note = 'a' where id = 2"),
        ("exclude (note with =)", "update t set note = 'x' where id = 1", "update t set note = 'a' where id = 2"),
        ("check (n > 0)", "delete from t where id = 1", "alter table t add check (n > 100)"),
        (
            "check (n > 0)",
            "delete from t where id = 1",
            "alter table t add x int; update t set x = 1; alter table t alter x set not null",
        ),
    ],
)
def test_force_does_not_break_a_constraint(story, constraint, damage, later):
    s = story().other(f"alter table t add {constraint}").agent(damage).other(later)
    assert s.undo(force=True) == "blocked"
    s.is_as_if()


@pytest.mark.parametrize("mode", ["", "always"])
def test_triggers_and_rules_do_not_fire_again(story, mode):
    s = story(f"""
        create table t(id int primary key, n int); create table total(n int); create table seen(what text);
        insert into total values (0);
        create function tally() returns trigger language plpgsql as $$ begin
            update total set n = n + 1; insert into seen values (tg_op); return null; end $$;
        create trigger tally after insert or update or delete on t for each row execute function tally();
        alter table t enable {mode} trigger tally""")
    s.agent("insert into t values (1, 1), (2, 2)").agent("update t set n = 5")
    assert s.undo() == "ready ready"
    s.is_as_if(1, 2)
    assert s.rows("select tgenabled from pg_trigger where tgname = 'tally'") == [("A" if mode else "O",)]


def test_partitions_identity_and_generated_columns(story):
    s = story("""
        create table e(id int generated always as identity, day int, n int,
                       twice int generated always as (n * 2) stored, primary key (id, day)) partition by list (day);
        create table e1 partition of e for values in (1); create table e2 partition of e for values in (2);
        insert into e (day, n) values (1, 1), (1, 2), (2, 3)""")
    s.agent("update e set day = 2 where id = 1").agent("update e set n = n + 5").agent("delete from e where id = 3")
    s.other("update e set n = n + 1 where id = 2")
    assert s.undo() == "ready ready ready"
    s.is_as_if(1, 2, 3)


SPLIT = """
create table e(id int, day int, n int, primary key (id, day)) partition by list (day);
create table e1 partition of e for values in (1); create table e2 partition of e for values in (2);
insert into e values (1, 1, 1), (2, 1, 2)"""


@pytest.mark.parametrize(
    "later", ["delete from e where id = 1", "update e set n = 9 where id = 1", "insert into e values (1, 1, 9)"]
)
def test_half_a_move_between_partitions_is_never_undone(story, later):
    s = story(SPLIT).agent("update e set day = 2").other(later)
    assert s.undo() == s.undo(partial=True) == "drift"
    s.is_as_if()
    assert s.undo(force=True) == "drift"
    s.is_as_if(1, 2)


def test_a_delete_after_an_update_is_no_move(story):
    s = story(SPLIT).agent("update e set n = n + 1 where id = 1").agent("insert into e values (3, 1, 3)")
    assert s.other("update e set n = 0 where id = 2; delete from e where id <> 2").undo() == "drift noop"


@pytest.mark.parametrize("linked", ["", "create table c(t int references t)"])
def test_a_sequence_is_raised_past_the_ids_that_come_back(story, linked):
    s = story(f"create table t(id serial primary key); insert into t select from generate_series(1, 5); {linked}")
    s.agent("delete from t").other("select setval('t_id_seq', 1)")
    s.undo()
    assert s.rows("select nextval('t_id_seq')") == [(6,)]


AWKWARD = r"""
create type mood as enum ('ok', 'sad'); create type pair as (x int, y text); create domain short as varchar(3) not null;
create table s("tid" int, k text, a int[], b bytea, q char(3), t timestamptz, f float8, c json, ref pair, kind mood,
               "o'p ""s"" %s" bit(2), image short, written interval, pos money, n xml, action bool, {key});
insert into s values
    (1, E'\x01\x02', '[0:1]={{1,NULL}}', '\x0001', 'a', 'infinity', '-0', '{{"k":1, "k":2}}',
     '(,)', 'sad', '01', '', '1 mon -1 day', 1.5, '<a/>', true),
    (2, E'\x03', '{{}}', '', '', '0044-03-15 BC', 'NaN', 'null',
     null, null, null, E'\x06', '24 hours', null, 'text', false),
    (3, repeat('é😀', 30), null, null, null, null, 0.1::float8 + 0.2, null,
     '(1,"a""b")', 'ok', null, E'\\', null, null, null, null);
alter table s add body text; update s set body = repeat(md5(k), 300);"""


@pytest.mark.parametrize("key", ["primary key (k, tid)", "unique (tid)", "check (true)"])
def test_awkward_names_and_values_return_exactly(story, key):
    s = story(AWKWARD.format(key=key))
    everything = (
        "a = null, b = 'x', q = 'z', t = null, f = 1, c = '1', ref = null, image = 'x', n = null, action = null"
    )
    for damage in (f"update s set {everything}", "delete from s", "update s set k = 'x', body = ''; delete from s"):
        s.agent(damage)
        assert s.undo().endswith("ready")
        s.is_as_if(1, 2, 3)
    assert s.undo("undo") == "ready"
    assert s.rows("table s") == []


def test_row_security_hides_nothing(story):
    s = story().other("alter table t enable row level security, force row level security").agent("update t set n = 0")
    assert s.undo() == "ready"
    s.is_as_if(2)


def test_a_preview_of_many_tables_still_finds_what_would_break(story):
    tables = [f"t{n}" for n in range(100)]
    s = story("".join(f"create table {t}(id int primary key, n int); insert into {t} values (1, 1);" for t in tables))
    s.agent("update t7 set n = 2").agent("".join(f"update {t} set n = 3;" for t in tables if t != "t7"))
    s.other("alter table t7 add check (n > 1)")
    assert s.undo() == "blocked ready"
    s.is_as_if(2)
