from tests.retention.stories import count, prune, retain, reverse, statuses

LIMIT_MB = 0.02  # about 1,300 small changes in packs


def repeat(world, times, statement):
    world.write(f"do $$ begin for i in 1..{times} loop {statement}; end loop; end $$")


def test_the_oldest_untagged_writes_make_room_before_any_evidence_does(world):
    world.start()
    retain(world, max_size_mb=LIMIT_MB, alert_minutes=0)
    world.write("update t set n = 5 where id = 1", "r1")
    world.write("update t set n = 5 where id = 1")
    world.write("insert into t select g, g, 'bulk' from generate_series(10000, 12000) g", "large")
    world.write("insert into t select g, g, 'noise' from generate_series(10, 4000) g")
    done = prune(world)
    assert (done.blocked_runs, done.runs_at_risk, done.runs) == ([], [], [])
    assert 0.7 * done.limit_bytes < done.size_bytes <= done.limit_bytes
    ((oldest, newest, left),) = world.query(
        "select min(id), max(id), count(*) from gmonk.changes, cast(key ->> 'id' as int) id where id between 9 and 4000"
    )
    assert (newest, left, done.changes) == (4000, 4001 - oldest, oldest - 10)
    assert statuses(world, "r1", "large") == {"r1": "drift", "large": "ready"}


def test_a_hot_row_raises_an_alert_and_then_blocks_only_its_oldest_actions(world):
    world.start()
    retain(world, max_size_mb=LIMIT_MB)
    world.write("update t set n = 5 where id = 2", "cold")
    world.write("update t set n = 5 where id = 2")
    world.write("update t set note = 'mine' where id = 1", "hot")
    world.write("update t set n = n + 1 where id = 3", "hot")
    world.write("update t set note = 'mine' where id = 1")
    repeat(world, 2500, "update t set n = n + 1 where id = 1")
    world.write("update t set n = n + 1000 where id = 1", "recent")
    repeat(world, 100, "update t set n = n + 1 where id = 1")
    held = count(world, "changes")

    warned = world.gmonk("prune")
    assert (warned.code, warned.json["runs_at_risk"], warned.json["blocked_runs"]) == (3, ["hot"], [])
    assert (count(world, "changes"), statuses(world, "hot")) == (held, {"hot": "drift ready"})
    assert "retention.max_size_mb" in world.cli("doctor").stdout
    assert world.gmonk("prune", "--dry-run", "--force").json["blocked_runs"] == ["hot"]
    assert prune(world).blocked_runs == []

    world.write("update gmonk.pressure set since = since - interval '31 minutes'")
    done = prune(world)
    assert (done.blocked_runs, done.runs_at_risk) == (["hot"], [])
    assert done.size_bytes <= done.limit_bytes
    assert statuses(world, "hot", "cold", "recent") == {"hot": "blocked ready", "cold": "drift", "recent": "ready"}
    forced = reverse(world, "hot", force=True).verdicts[0]
    assert not forced.applied
    assert "retention.max_size_mb" in forced.reason
    reverse(world, "recent")
    assert world.query("select n, note from t where id = 1") == [(2700, "mine")]
    assert world.query("select flags from gmonk.audit_log where outcome = 'blocked'") == [({"runs": ["hot"]},)]
    assert "retention.max_size_mb" not in str([f["fix"] for f in world.gmonk("doctor").json["findings"]])


def test_schema_changes_and_tables_with_no_key_lose_their_evidence_the_same_way(world):
    world.start("""
        create table t(id int primary key, n int); insert into t values (1, 0), (2, 0);
        create table log(id int primary key, n int); insert into log values (1, 1);
        create table bag(n int); insert into bag values (0)""")
    retain(world, max_size_mb=LIMIT_MB)
    world.write("update t set n = 5 where id = 2", "cold")
    world.write("update t set n = 5 where id = 2")
    world.write("truncate log", "truncater")
    world.write("update bag set n = 1", "bagger")
    world.write("insert into log select generate_series(1, 3000)")
    repeat(world, 2000, "update bag set n = n + 1")
    world.write("update bag set n = 1")
    world.write("alter table log add note text", "widener")
    assert set(statuses(world, "cold", "truncater", "bagger").values()) == {"drift"}
    done = prune(world, force=True)
    assert done.size_bytes <= done.limit_bytes
    assert statuses(world, "cold", "truncater", "bagger", "widener") == {
        "cold": "drift",
        "truncater": "blocked",
        "bagger": "blocked",
        "widener": "ready",
    }
