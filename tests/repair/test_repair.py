import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gmonk.errors import GmonkError

QUOTES = """
create table t(id int primary key, n int, note text); insert into t values (1, 100, 'a'), (2, 200, 'b'), (3, 300, 'c');
create table quote(id int primary key, n int); create view prices as select id, n from t;"""
PLUS_TEN = "update t set n = n + 10 where id = 1"


def test_operations_are_replayed_and_the_result_can_be_taken_back_either_way(story):
    s = story().agent("update t set n = n + 1000 where id = 1").other("update t set n = n + 5 where id = 1")
    s.agent("update t set n = n * 2 where id = 1").agent("insert into t values (4, 4, 'good')")
    s.other("update t set note = 'theirs' where id = 1")
    assert s.repair({1: PLUS_TEN})
    assert [(w.key, w.present, w.resulting) for w in s.dry_run.writes] == [({"id": "1"}, {"n": "2210"}, {"n": "230"})]
    assert [verdict.treatment for verdict in s.plan.verdicts] == ["overridden", "replayed"]
    s.is_as_if(replacing={1: PLUS_TEN})
    assert s.rows("select flags from gmonk.audit_log order by id desc limit 1") == [({"override": {"1": PLUS_TEN}},)]
    assert s.undo("undo") == "ready"
    s.is_as_if()
    assert s.repair({1: PLUS_TEN})
    assert s.repair({1: "update t set n = n + 20 where id = 1"})
    assert s.undo() == "ready ready ready"
    s.is_as_if(1, 3, 4)


@pytest.mark.parametrize(
    ("wrong", "later", "override"),
    [
        ("update t set n = 0", "update t set n = n + 5 where id < 3", None),
        (
            "update t set n = n + 1000 where id = 1",
            "update t set n = n + 1 where id = 1",
            "update t set n = 5 where id = 1",
        ),
        ("update t set n = 0 where id = 2", "update t set n = n * 3 where id = 1", PLUS_TEN),
        ("insert into t values (4, 0, 'x')", "update t set n = n + 1 where id = 4", "insert into t values (4, 7, 'y')"),
        ("update t set n = 0 where id = 1", "delete from t where id = 1", PLUS_TEN),
        ("update t set n = 500 where id = 1", "update t set n = n - 80 where id = 1 and n >= 80", PLUS_TEN),
        (
            "update t set n = 0 where id = 3",
            "update t set note = 'z' where id = 1",
            "update t set n = 1 where note = 'a'",
        ),
        ("update t set n = 0 where id = 1", "insert into t values (4, 4, 'd')", "update t set n = n + 1"),
        ("update t set n = 0 where id = 1", "insert into quote select 1, n from t where id = 2", PLUS_TEN),
        ("update t set n = 0, note = 'x'", "update t set n = 1 where note = 'x'", "update t set note = 'x'"),
        ("delete from t where id = 1", "update t set n = n + 1 where id in (2, 3)", None),
        (
            "update t set n = 0 where id = 1",
            "update t set n = n + 1 where id = 1",
            f"{PLUS_TEN}; insert into quote values (1, 1); select 1",
        ),
        ("update t set n = 0 where id = 1", "update t set n = n + 1 where id = 1", "update t set n = 0 where false"),
        ("truncate t", "insert into quote values (1, 1)", "delete from t where id = 3"),
    ],
)
def test_the_result_is_the_history_with_the_repair(story, wrong, later, override):
    s = story(QUOTES).agent(wrong).agent(later)
    assert s.repair({1: override}), s.reasons
    s.is_as_if(replacing={1: override or "select"})


@pytest.mark.parametrize(
    ("wrong", "later", "override", "why"),
    [
        ("insert into t values (4, 0, 'x')", "update t set n = n + 1 where id = 4", None, "no longer exists"),
        ("update t set n = 0 where id = 1", "insert into quote select 1, n from t where id = 1", PLUS_TEN, "it read"),
        ("update t set n = 0 where id = 1", "insert into quote select 1, sum(n) from prices", None, "it read"),
        ("update t set n = 0 where id = 2", "insert into quote select 1, n from t where id = 1", PLUS_TEN, "it read"),
        ("update t set n = 0 where id = 1", "update t set note = n::text where id = 1", None, "computed note"),
        ("update t set n = 0 where id = 1", "update t set note = 'free' where n = 0", None, "it chose"),
        ("update t set n = 500 where id = 1", "update t set n = n - 400 where id = 1 and n >= 400", None, "it chose"),
        ("delete from t where id = 1", "update t set n = n + 1", None, "might now also have written"),
        ("delete from t where id = 1", "insert into t values (1, 1, 'new')", None, "now has that key"),
    ],
)
def test_an_action_that_cannot_be_replayed_is_named_and_can_be_repaired_too(story, wrong, later, override, why):
    s = story(QUOTES).agent(wrong).agent(later)
    assert not s.repair({1: override})
    assert [(v.action.seq, v.status) for v in s.plan.verdicts if v.left] == [(2, "blocked")]
    assert why in s.reasons
    assert s.repair({1: override, 2: None})
    s.is_as_if(2, replacing={1: override or "select"})


def test_the_operator_can_vouch_for_an_action(story):
    s = (
        story(QUOTES)
        .agent("update t set n = 0 where id = 1")
        .agent("insert into quote select 1, n from t where id = 1")
    )
    assert s.repair({1: None}, keep=[2])
    assert s.rows("select t.n, quote.n from t join quote using (id)") == [(100, 0)]


@pytest.mark.parametrize(
    ("theirs", "override"),
    [
        ("update t set note = 'theirs' where id = 1", "update t set note = 'mine' where id = 1"),
        ("update t set n = n + 1 where id = 2", "update t set n = n * 2 where id = 2"),
        ("update t set note = 'theirs' where id = 2", "delete from t where id = 2"),
        ("insert into t values (4, 4, 'theirs')", "update t set n = n + 1"),
        ("delete from t where id = 2", "insert into t values (2, 0, 'mine')"),
        ("update t set n = n - 80 where id = 1 and n >= 80", "update t set n = n - 30 where id = 1"),
    ],
)
def test_an_override_never_overwrites_a_later_write(story, theirs, override):
    s = story().agent("update t set n = n + 50 where id = 1").other(theirs)
    assert not s.repair({1: override})
    assert "untagged write" in s.reasons


def test_the_override_runs_with_triggers_on(story):
    s = story(
        QUOTES
        + """create function note() returns trigger language plpgsql as $$ begin
            update quote set n = n + 1; return null; end $$;
        insert into quote values (7, 0);
        create trigger note after update of note on t for each row execute function note()"""
    )
    s.agent("update t set note = 'x'")
    override = "update t set note = 'x' where id = 1"
    assert s.repair({1: override})
    s.is_as_if(replacing={1: override})
    assert s.undo() == "ready"
    s.is_as_if(1)


def test_a_trigger_that_copied_a_repaired_value_is_not_replayed(story):
    s = story(
        QUOTES
        + """create function log() returns trigger language plpgsql as $$ begin
            insert into quote values (new.n, new.n); return null; end $$;
        create trigger log after update on t for each row execute function log()"""
    )
    s.agent("update t set n = n + 1000 where id = 1").agent("update t set n = n * 2 where id = 1")
    assert not s.repair({1: PLUS_TEN})
    assert "fired the trigger log" in s.reasons


@pytest.mark.parametrize(
    "override",
    ["update t set n = 1 / 0", "updat t", f"{PLUS_TEN}; nonsense", f"{PLUS_TEN}; commit", "drop table t", "truncate t"],
)
def test_a_failing_override_changes_nothing(story, override):
    s = story().agent("update t set n = 0")
    with pytest.raises(GmonkError, match="nothing was changed"):
        s.repair({1: override})
    s.is_as_if()


def test_the_command_repairs_several_actions_at_once(story):
    s = story().agent("update t set n = 0").agent("update t set note = n::text").agent("delete from t where id = 3")
    run = s.run_id("r1")
    assert s.world.gmonk("rrr", run, 1, "--exclude").code == 3
    assert [s.world.cli("rrr", run, *args).code for args in ([1], [1, "--exclude", "--keep", 1], [9, "--exclude"])] == [
        2,
        2,
        1,
    ]
    done = s.world.gmonk(
        "rrr", run, 1, "--exclude", "--also-override", "2=update t set note = 'x'", "--also-exclude", 3
    )
    assert (done.code, len(done.applied)) == (0, 3)
    s.is_as_if(1, 3, replacing={2: "update t set note = 'x'"})


def on_t(assignment, where="id = 1"):
    return f"update t set {assignment} where {where}"


def trigger(body, event="after update on t for each row"):
    return f"""{QUOTES} insert into quote values (7, 0);
    create function f() returns trigger language plpgsql as $$ begin {body}; return new; end $$;
    create trigger f {event} execute function f()"""


WRONG, DOUBLE = on_t("n = n + 1000"), on_t("n = n * 2")
SHOP = """create table c(id int primary key, name text); insert into c values (1, 'old');
create table o(id int primary key, c int references c on delete cascade deferrable initially deferred, state text)"""
CELLS = "create table d(id int primary key, tags text[], m numeric(10, 2)); insert into d values (1, '{a}', 10.25)"
PARTS = """create table p(id int primary key, n int) partition by list (id);
create table p1 partition of p for values in (1); create table p2 partition of p for values in (2);
insert into p values (1, 1), (2, 2)"""
COPYING = f"""{QUOTES} create function copy() returns void language plpgsql as $$ declare v int; begin
select n into v from t where id = 1; insert into quote values (1, v); end $$"""
SUMMING = trigger("update quote set n = n + new.n - old.n")
COUNTING = trigger("update quote set n = n + 1", "after update on t for each row when (old.n is distinct from new.n)")

# The setup, the writes, and the override of the first. "them:" marks an untagged write, and "r2:" another run's.
ALLOWED = {
    "a replayed insert that others built on": (
        QUOTES, [WRONG, f"{DOUBLE}; insert into t values (4, 4, 'x')", "them:" + on_t("note = 'y'", "id = 4")],
        PLUS_TEN),
    "a parent that others reference": (
        SHOP, ["insert into c values (2, 'wrong')", "them:insert into o values (1, 2)"],
        "insert into c values (2, 'ok')"),
    "a deferred constraint": (
        SHOP, ["update c set name = 'x'"], "begin; insert into o values (1, 5); insert into c values (5, 'n'); commit"),
    "the order of appends": (
        CELLS, ["update d set tags = tags || '{w}'", "them:update d set tags = tags || '{b}'"],
        "update d set tags = tags || '{r}'"),
    "the order of rounding": (
        CELLS, ["update d set m = m * 100", "them:update d set m = m * 1.07"], "update d set m = m * 1.33"),
    "a guard that passes in its turn": (
        QUOTES, [WRONG, "them:" + on_t("n = n - 50", "id = 1 and n >= 50")], on_t("n = n - 30", "id = 1 and n >= 30")),
    "a check that the rewind alone would break": (
        QUOTES + "alter table t add check (n >= 0)", [WRONG, on_t("n = n - 500")], on_t("n = n + 600")),
    "a key that moved": (QUOTES, [WRONG, on_t("id = 9"), on_t("n = n * 2", "id = 9")], PLUS_TEN),
    "a trigger that sums differences": (SUMMING, [WRONG, on_t("n = n + 1")], PLUS_TEN),
    "a trigger that counts changes": (COUNTING, [WRONG, on_t("n = n - 5")], PLUS_TEN),
    "a block that reads": (
        QUOTES, [WRONG, on_t("n = 1", "id = 2")],
        f"do $$ declare v int; begin select n into v from t where id = 2; {on_t('n = v')}; end $$"),
}  # fmt: skip
REFUSED = {
    "that stays references it": (
        SHOP, ["insert into c values (2, 'wrong')", "them:insert into o values (1, 2)"],
        "insert into c values (3, 'x')"),
    "it chose": (QUOTES, [WRONG, on_t("note = 'x'", "id = 1 and n > 500"), "them:" + WRONG], PLUS_TEN),
    "it read public.t (id=2)": (
        QUOTES, [WRONG, "r2:insert into quote select id, n from t where id = 2"], on_t("n = 1", "id = 2")),
    "it read public.t (id=1)": (COPYING, [WRONG, "select copy()"], PLUS_TEN),
    "would go by that": (QUOTES, [WRONG, "them:" + on_t("note = 'z'", "id = 2")], on_t("n = 1", "note = 'b'")),
    "also have written public.t": (
        QUOTES, [on_t("n = 0"), "delete from t where n = 100; delete from t where id = 3"], None),
    "also have written public.p1": (PARTS, ["delete from p where id = 1", "update p set n = 0"], None),
    "skipped a row": (
        QUOTES, ["insert into t values (4)", "insert into t values (4), (5) on conflict do nothing"], None),
    "fired the trigger": (trigger("if new.n < 1000 then delete from quote; end if"), [WRONG, DOUBLE], PLUS_TEN),
    "now has that key": (QUOTES, [WRONG, "insert into t values (4, 4)"], "insert into t values (4, 0)"),
}  # fmt: skip


def told(story, setup, writes):
    s = story(setup)
    for write in writes:
        writer, _, statement = write.rpartition(":")
        s.agent(statement, run={"": "r1", "them": None}.get(writer, writer))
    return s


@pytest.mark.parametrize("case", ALLOWED)
def test_what_can_be_known_is_repaired(story, case):
    setup, writes, override = ALLOWED[case]
    s = told(story, setup, writes)
    assert s.repair({1: override}), s.reasons
    s.is_as_if(replacing={1: override})
    s.undo("undo")
    s.is_as_if()


@pytest.mark.parametrize("why", REFUSED)
def test_what_might_have_gone_otherwise_is_refused(story, why):
    setup, writes, override = REFUSED[why]
    s = told(story, setup, writes)
    assert not s.repair({1: override})
    assert why in s.reasons


def test_an_action_that_was_replayed_can_be_overridden(story):
    s = story().agent(WRONG).agent(DOUBLE).agent(on_t("n = n + 3"))
    assert s.repair({1: PLUS_TEN})
    assert s.repair({2: on_t("n = n * 3")}), s.reasons
    s.is_as_if(replacing={1: PLUS_TEN, 2: on_t("n = n * 3")})


def test_an_override_gets_its_turn_among_busy_writers(story):
    s, done = story().agent(WRONG), threading.Event()

    def count():
        writes = 0
        with s.world.connect() as conn:
            while not done.wait(0.003):
                writes += conn.execute(on_t("n = n + 1")).rowcount
        return writes

    with ThreadPoolExecutor() as pool:
        counted = pool.submit(count)
        try:
            answer = s.world.gmonk("rrr", s.run_id("r1"), 1, "--override", PLUS_TEN)
        finally:
            done.set()
    assert answer.code == 0, answer.stderr
    assert s.rows("select n from t where id = 1") == [(110 + counted.result(),)]


def test_only_the_repair_that_is_applied_draws_from_a_sequence(story):
    s = story("create table u(id serial primary key, n int)").agent("insert into u (n) values (1)")
    assert s.repair({1: "insert into u (n) values (2)"})
    assert s.rows("select id, last_value from u, u_id_seq") == [(2, 2)]
