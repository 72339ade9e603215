"""Pruning around a schema change that a partial undo or a selection has split."""

from gmonk.reversal.model import Mode, Selection
from tests.retention.stories import age, count, prune, reverse, statuses

ONE_ROW = Selection(tables=["t"], key={"id": "1"})
LEFTOVERS = ("action", "reversal", "reversed_action", "schema_change", "schema_part", "saved_copy", "saved_row")


def ids(world):
    return [id for (id,) in world.query("select id from t order by 1")]


def test_a_remainder_keeps_its_evidence_and_its_rows_and_expires_with_its_family(world):
    world.start()
    world.write("truncate t", "r1")
    world.write("insert into t values (2, 0, 'theirs'); delete from t")
    age(world, days=20)
    undo = reverse(world, "r1", selection=ONE_ROW).reversal
    reverse(world, reverse(world, undo).reversal)
    age(world, days=20)
    assert prune(world).runs == []  # the run is past its time, but not its reversals
    assert statuses(world, "r1") == {"r1": "drift"}
    reverse(world, "r1", partial=True)
    assert ids(world) == [1, 3]

    age(world, days=40)
    assert len(prune(world).runs) == 5
    assert {table: count(world, table) for table in LEFTOVERS} == dict.fromkeys(LEFTOVERS, 0)
    assert ids(world) == [1, 3]


def test_an_older_run_stays_refused_once_a_partly_undone_truncate_has_expired(world):
    world.start()
    world.write("update t set n = 0; insert into t values (4, 0, '')", "old")
    world.write("truncate t", "r1")
    reverse(world, "r1", selection=ONE_ROW)
    assert statuses(world, "old")["old"] in ("drift", "blocked")
    world.gmonk("pin", "old")
    age(world, days=40)
    assert "r1" in prune(world).runs
    assert count(world, "saved_row") == 0
    assert statuses(world, "old")["old"] in ("drift", "blocked")
    assert reverse(world, "old").reversal is None


def test_writes_to_the_table_that_took_a_dropped_ones_name_are_evidence(world):
    world.start()
    world.write("drop table t", "r1")
    world.write("create table t(id int primary key, n int, note text)")
    world.write("insert into t values (1, 0, 'theirs'), (2, 0, 'theirs'); delete from t where id = 2")
    age(world, days=2)
    prune(world)
    assert reverse(world, "r1", Mode.PREVIEW, partial=True).verdicts[0].conflicts == 3
    reverse(world, "r1", partial=True)
    assert ids(world) == [1, 3]
