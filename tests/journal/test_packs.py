"""Whether an untagged change is in a pack or in an indexed row makes no difference to any answer."""

import random

from psycopg.types.json import Jsonb

from gmonk.database import connect
from gmonk.graph import dependents
from gmonk.inspect.untagged import Filters, find
from gmonk.journal import actions, unpacked_copy
from gmonk.reversal import engine
from gmonk.reversal.model import Mode, Request
from gmonk.settings import Settings
from tests.operations.truth import Replay
from tests.operations.watching import wait_until
from tests.retention.stories import age, holders, prune, retain, statuses
from tests.security.roles import dsn_of, new_role

# Keys and values that could be taken for a separator, a code, or each other.
WORDS = ["", "1", "11", "\x05", "\x05\x05", "a\x05", "\x01", "\x03", "é", "long " * 20, *"abcdefgh"]
SETUP = """
create table keyed(id text primary key deferrable, n int, note text);
create table bag(id text, n int, note text);
create table parted(id text, n int, note text, primary key (id, n)) partition by hash (n);
create table even partition of parted for values with (modulus 2, remainder 0);
create table odd partition of parted for values with (modulus 2, remainder 1);
"""
INSERT = "insert into {0} select %(id)s, %(n)s, %(word)s where not exists (select from {0} where id = %(id)s)"
WRITES = (
    INSERT,
    INSERT,
    "update {0} set note = %(word)s where id = %(id)s",
    "update {0} set n = n + 1 where id = %(id)s",
    "update {0} set note = note || 'x'",
    "update {0} set id = case id when %(id)s then %(word)s else %(id)s end where id in (%(id)s, %(word)s)",
    "delete from {0} where id = %(id)s",
)
TABLES, RUNS = ("keyed", "bag", "parted"), ("r1", "r2", "r3")
UNPACK = "select gmonk.unpack('{[0,1000000]}')"
OVERLAPPING = """
select from gmonk.pack a join gmonk.pack b on a.relation = b.relation and a.first < b.first and b.first <= a.last"""


def write_at_random(world, rng, steps):
    with world.connect() as conn:
        for step in range(steps):
            if step % 25 == 24:
                world.journal("select")  # which ends the packs
            table, id, word = rng.choice(TABLES), rng.choice(WORDS), rng.choice(WORDS)
            statement = rng.choice(WRITES).format(table)
            if table == "parted" and "case" in statement:  # only a deferrable key can be swapped
                continue
            conn.execute(f"set gmonk.run_id = '{rng.choice(RUNS) if rng.random() < 0.12 else ''}'")
            conn.execute(statement, {"id": id, "word": word, "n": rng.randrange(2)})
    world.journal("select")


def graph_of(conn, run):
    graph = dependents(conn, actions.of_run(conn, run)[:1])
    edges = [(edge.source, edge.target, edge.kind, str(edge.reason)) for edge in graph.edges]
    return edges, [(write.source, write.kind, write.pos, write.xid) for write in graph.in_the_way]


def answers(dsn):
    found = {}
    with connect(dsn) as conn:
        found["changes"] = conn.execute("select * from gmonk.changes order by pos").fetchall()
        found["untagged"] = [t.document() for t in find(conn, Filters())]
        xid, at = found["untagged"][3]["xid"], found["untagged"][3]["committed_at"]
        for filters in Filters(xids=[xid]), Filters(since=at, tables=["keyed"]), Filters(until=at):
            found[repr(filters)] = [t.document() for t in find(conn, filters)]
        for word in WORDS:
            history = "select * from gmonk.history('keyed', %s)"
            found["history", word] = conn.execute(history, [Jsonb({"id": word})]).fetchall()
        found["evidence"] = conn.execute("select pos from gmonk.evidence('{}') order by 1").fetchall()
        for run in RUNS:
            for action in actions.of_run(conn, run)[::3]:
                past = "select * from gmonk.state_at(%s, %s, patience => '0')"
                found["state", run, action.seq] = conn.execute(past, [run, action.seq]).fetchall()
            found["graph", run] = graph_of(conn, run)
            plan = engine.reverse_run(conn, dsn, Settings(), Request("reverse-run", run, Mode.PREVIEW, stale=True))
            found["plan", run] = [(verdict.status, verdict.reason) for verdict in plan.verdicts]
    return found


def test_a_reader_gets_the_same_answers_before_and_after_unpacking(world, monkeypatch, seed=1):
    world.start(SETUP)
    write_at_random(world, random.Random(seed), 400)
    world.kill_daemon()  # so that both rounds find the journal equally far behind
    reader = new_role(world, "reader", "in role gmonk_reader, pg_read_all_data")
    packed = answers(dsn_of(world, reader))
    assert world.query("select sum(changes) > 200 and count(*) > 30 from gmonk.pack") == [(True,)]
    assert {"ready", "drift"} <= {status for run in RUNS for status, _ in packed["plan", run]}

    monkeypatch.setattr(unpacked_copy, "WORTH_COPYING", 0)  # as for a graph of many pages
    with connect(dsn_of(world, reader)) as conn:
        for read_only in "off", "on":  # a standby can make no copy
            conn.execute(f"set default_transaction_read_only = {read_only}")
            assert [graph_of(conn, run) for run in RUNS] == [packed["graph", run] for run in RUNS]

    world.write(UNPACK)
    assert world.query("select from gmonk.pack") == []
    for question, answer in answers(dsn_of(world, reader)).items():
        assert packed[question] == answer, question


def test_one_batch_is_split_wherever_a_pack_must_end(world):
    world.start("create table t(id int primary key, note text); create table loaded(id int primary key)")
    replay = Replay(world.dsn)
    world.kill_daemon()
    world.write("insert into t select g, '' from generate_series(1, 2500) g")
    world.write("insert into loaded select generate_series(1, 33000)", "loader")  # further than an offset reaches
    world.write("update t set note = repeat(md5(id::text), 300) where id <= 120")
    world.write("update t set note = repeat('larger than a pack takes', 1000) where id = 1")
    world.write("delete from t where id = 2; alter table t alter note type varchar; delete from t where id = 3")
    world.start_daemon()
    replay.check()
    assert replay.kinds == {"insert": 35_500, "update": 121, "delete": 2}
    assert world.query(OVERLAPPING) == []
    sizes = "select max(changes), max(length(afters)) < 600000, count(distinct layout) from gmonk.pack"
    assert world.query(sizes) == [(1000, True, 2)]
    assert world.query("select key from gmonk.change where kind = 'u'") == [("1",)]


def test_adopting_and_erasing_take_only_their_own_changes_out_of_a_pack(world):
    world.start("create table t(id int primary key, note text)")
    world.write("insert into t values (1, 'visible with no barrier')")
    wait_until(lambda: world.query("select from gmonk.changes"), patience=20)
    world.kill_daemon()
    for id, note in (2, "quentin"), (3, "orphan"), (4, "bystander"):
        world.write("insert into t values (%s, %s)", params=[id, note])
    world.start_daemon()
    ((xid,),) = world.journal("select xid from gmonk.changes where key ->> 'id' = '3'")

    assert world.gmonk("adopt", "late", "--xid", xid).code == 0
    assert world.gmonk("erase", "t", "--key", "id=2").json["changes"] == 1
    held = [holders(world, note) for note in ("quentin", "orphan", "bystander")]
    assert held == [set(), {"gmonk.change"}, {"gmonk.pack"}]
    left = world.query("select run_id, key ->> 'id' from gmonk.changes order by pos")
    assert left == [(None, "1"), ("late", "3"), (None, "4")]


def test_pruning_keeps_the_evidence_for_many_keys_of_several_tables(world):
    world.start("create table a(id int primary key, n int); create table b(like a including all)")
    world.write("insert into a select generate_series(1, 3000), 0; insert into b table a")
    world.write("update a set n = 1 where id <= 20; update b set n = 1 where id > 2980", "run")
    world.write("update a set n = 1; update b set n = 1")
    retain(world, untagged_hours=1)
    age(world, 1)
    assert prune(world, force=True).changes == 11_960
    kept = "select table_name, min((key ->> 'id')::int), count(*) from gmonk.changes where run_id is null group by 1"
    assert sorted(world.query(kept)) == [("public.a", 1, 20), ("public.b", 2981, 20)]
    assert statuses(world, "run") == {"run": "drift"}
