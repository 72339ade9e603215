import time

from gmonk.retention.runs import Expired, families
from gmonk.reversal.model import Mode
from gmonk.settings import Retention, Settings
from tests.retention.stories import age, count, holders, prune, retain, reverse, statuses

SETUP = """
create table t(id int primary key, n int, note text);
insert into t select g, 100, 'a' from generate_series(1, 20) g;
create table bag(name text, n int);
insert into bag values ('a', 1), ('b', 1), ('idle', 1);
create table emptied(id int primary key, n int);
insert into emptied values (1, 1);
create table rekeyed(a int primary key, b int not null, n int);
insert into rekeyed values (1, 1, 0);
"""
# Most of these end on the value that the agent left, so that only the history shows the later write.
CASES = {
    "back-again": (
        "update t set n = 5 where id = 1",
        "update t set n = 6 where id = 1; update t set n = 5 where id = 1",
    ),
    "same-value": ("update t set n = 5 where id = 2", "update t set n = 5 where id = 2"),
    "commutes": ("update t set n = n + 10 where id = 3", "update t set n = n - 10 where id = 3"),
    "set-back": ("update t set n = 5 where id = 4", "update t set n = 100 where id = 4"),
    "moved": (
        "update t set n = 5 where id = 5",
        "update t set id = 55 where id = 5; update t set id = 555 where id = 55; update t set n = 5 where id = 555;"
        "update t set id = 56 where id = 555; update t set id = 5 where id = 56",
    ),
    "moved-in": ("delete from t where id = 6", "update t set id = 6 where id = 7; update t set n = 1 where id = 6"),
    "replaced": ("insert into t values (30, 1, 'x')", "delete from t where id = 30; insert into t values (30, 1, 'x')"),
    "no-key": (
        "update bag set n = 2 where name = 'a'",
        "update bag set n = 3 where name = 'a'; update bag set n = 4 where name = 'a';"
        "update bag set n = 2 where name = 'a'",
    ),
    "created": ("create table made(id int primary key)", "insert into made values (1)"),
    "truncated": ("truncate emptied", "insert into emptied values (1, 2)"),
    "rekeyed": (
        "update rekeyed set n = 5",
        "alter table rekeyed drop constraint rekeyed_pkey, add primary key (a, b); update rekeyed set n = 5",
    ),
}


def test_a_day_later_only_the_evidence_is_left_and_every_verdict_stands(world):
    world.start(SETUP)
    world.write("update t set note = 'stale-noise' where id < 10")
    for run, (action, later) in CASES.items():
        world.write(action, run)
        world.write(later)
    world.write("update t set note = 'idle-noise' where id between 11 and 20; update bag set n = 7 where name = 'idle'")
    verdicts = statuses(world, *CASES)
    assert verdicts == dict.fromkeys(CASES, "drift") | {"commutes": "ready", "set-back": "noop"}
    assert prune(world).changes == 0

    age(world, days=1.1)
    world.write("update t set note = 'fresh' where id = 10")
    held = count(world, "changes")
    rehearsed = world.gmonk("prune", "--dry-run").json
    assert (rehearsed["runs"], rehearsed["changes"], count(world, "changes")) == ([], 20, held)
    assert world.gmonk("prune").json["changes"] == 20
    assert statuses(world, *CASES) == verdicts
    assert world.query("select count(*) from gmonk.changes where after ->> 'note' = 'fresh'") == [(1,)]
    assert world.query("select max(last_pos) < (select pruned_to from gmonk.state) from gmonk.action") == [(True,)]
    assert world.query("select outcome, detail from gmonk.audit_log") == [("pruned", "0 runs and 20 changes")]
    reverse(world, "commutes")
    assert world.query("select n from t where id = 3") == [(90,)]


def test_old_runs_go_with_all_that_they_held_unless_pinned_or_lately_reversed(world):
    world.start()
    world.write("alter table t add doc text; create table old(v text); insert into old values ('saved-value')")
    world.write("update t set doc = repeat('large-value', 99) where id = 3")
    world.write("update t set n = 5 where id = 1", "pinned")
    world.write("update t set n = 5 where id = 1 /* by-another-run */", "later")
    world.write("update t set n = n + 1 where id = 2", "pinned")
    undone = reverse(world, "pinned").reversal
    world.write("update t set n = n + 7 where id = 2", "reversed-lately")
    world.write("update t set n = 9 where id = 3 /* old-statement */", "plain")
    world.write("drop table old", "dropper")
    world.write("delete from t where id = 3", "undone")
    long_undone = reverse(world, "undone").reversal
    world.write("update t set note = 'b2' where id = 3", "charges")
    world.write("select gmonk.record_effect('charge', '{}', '{}'), gmonk.record_effect('mail', '{}', '{}')", "charges")
    world.write("select gmonk.record_effect('outside', '{}', '{}')")
    assert world.cli("resolve", "charges", 3).code == 0
    assert world.gmonk("pin", "pinned").json == {"run": "pinned", "pinned": True}
    assert "no run nobody" in world.cli("pin", "nobody").stderr
    age(world, days=31)
    lately = reverse(world, "reversed-lately").reversal
    world.write("alter table t rename note to remark")  # the daemon stops sharing older texts, as it does each minute
    entries = count(world, "audit")

    assert set(prune(world).runs) == {"later", "plain", "dropper", "undone", long_undone, "charges"}
    kept = {run for (run,) in world.query("select run_id from gmonk.runs")}
    assert kept == {"pinned", undone, "reversed-lately", lately, "charges"}
    assert statuses(world, "pinned", undone, "reversed-lately", lately, "charges") == {
        "pinned": "drift noop",
        undone: "ready",
        "reversed-lately": "noop",
        lately: "ready",
        "charges": "blocked",
    }
    assert world.query("select run_id, seq, tool from gmonk.effects order by tool") == [
        ("charges", 2, "charge"),
        (None, None, "outside"),
    ]
    assert holders(world, "by-another-run") == {"gmonk.statement"}
    assert not any(holders(world, word) for word in ("old-statement", "saved-value", "large-value"))
    assert count(world, "audit") == entries + 1
    assert prune(world).runs == []

    assert world.cli("unpin", "pinned").code == 0
    age(world, days=31)
    prune(world)
    left = {
        table: count(world, table)
        for table in ("change", "pack", "statement", "reversed_action", "reversal", "schema_change", "run")
    }
    assert left == dict.fromkeys(left, 0) | {"run": 1}


def test_a_run_stays_while_it_is_being_reversed_or_has_a_recent_action(world):
    world.start()
    for run in "busy", "revived", "idle":
        world.write("update t set n = n + 1", run)
    age(world, days=31)
    world.write("update t set n = n + 1", "revived")
    with world.connect() as reverser:
        reverser.execute("create role bystander_to_pruning login")
    with world.connect(user="bystander_to_pruning") as holder:  # pruning waits for operators only
        holder.execute("select pg_advisory_lock(hashtext('gmonk run'), hashtext('busy'))")
        assert prune(world).runs == ["idle"]
    assert statuses(world, "busy", "revived") == {"busy": "ready", "revived": "ready ready"}
    assert reverse(world, "revived", Mode.DRY_RUN).write_count == 3


def test_the_daemon_prunes_by_itself_and_the_space_is_used_again(world):
    world.start(settings=Settings(retention=Retention(untagged_hours=0, check_seconds=0.1)))
    world.write("update t set n = 5 where id = 1", "kept")
    world.write("update t set n = 5 where id = 1")
    sizes = []
    for _ in range(3):
        world.write("insert into t select g, g, 'x' from generate_series(10, 2500) g; delete from t where id >= 10")
        deadline = time.monotonic() + 60
        while count(world, "changes") > 2:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        world.write("vacuum gmonk.pack")
        sizes += world.query("select pg_table_size('gmonk.pack')")[0]
    assert sizes[2] < 1.5 * sizes[0]
    assert statuses(world, "kept") == {"kept": "drift"}
    retain(world, run_days=0)
    while count(world, "run"):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_runs_and_reversals_go_as_families():
    links = {"a": ["u1"], "u1": ["a", "b"], "b": ["u1"], "c": ["u2"], "u2": ["c", "young"], "alone": []}
    found = families([Expired(run, linked, []) for run, linked in links.items()])
    assert [[run.run_id for run in family] for family in found] == [["a", "u1", "b"], ["alone"]]


def test_adopt_and_state_at_refuse_to_reach_behind_what_was_pruned(world):
    world.start()
    world.write("update t set n = 5 where id = 1", "r1")
    world.write("update t set n = 7 where id = 2; update t set n = 6 where id = 1")
    age(world, days=2)
    world.write("update t set n = 8 where id = 3")
    assert prune(world).changes == 1
    refused = world.cli("adopt", "late", "--table", "t")
    assert (refused.code, "has been pruned" in refused.stderr) == (1, True)
    assert world.gmonk("adopt", "late", "--since", "1h").code == 0
    assert statuses(world, "late") == {"late": "ready"}
    past = "select row ->> 'n', unknown from gmonk.state_at('r1', 1, 't', %s)"
    assert world.query(past, '{"id": "1"}') == [("100", None)]
    assert world.query(past, '{"id": "2"}') == [(None, "its history around that time has been pruned")]
