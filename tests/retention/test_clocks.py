"""Neither another server's commit time nor a clock that leaps ahead makes history expire."""

from datetime import UTC, datetime, timedelta

from gmonk.retention.clock import Clock
from tests.retention.stories import age, count, prune, statuses

START = datetime(2030, 1, 1, tzinfo=UTC)


def leap(world, days):
    """To the journal, a clock that leaps is the same as all its times moving the other way."""
    age(world, days)
    moved = ", ".join(f"{at} = {at} - %(by)s * interval '1 day'" for at in ("trusted", "last_read", "jumped_to"))
    world.write(f"update gmonk.clock set {moved}", params={"by": days})


def history(world):
    world.start()
    world.write("update t set n = 5 where id = 1", "r1")
    world.write("update t set n = 5 where id = 2")
    assert prune(world).changes == 0


def test_commits_under_a_replication_origin_age_from_when_they_arrived(world):
    world.start().kill_daemon()
    origin = world.query("select current_database()")[0][0]
    world.query("select pg_replication_origin_create(%s)", origin)
    for id, run, at in (1, "r1", None), (2, None, "2001-02-03"), (3, None, "2999-01-01"):
        with world.connect(run) as conn:
            conn.execute("select pg_replication_origin_session_setup(%s)", [origin])
            with conn.transaction():
                if at:
                    conn.execute("select pg_replication_origin_xact_setup('0/1', %s)", [at])
                conn.execute("update t set n = 5 where id = %s", [id])
            conn.execute("select pg_replication_origin_session_reset()")
    world.query("select pg_replication_origin_drop(%s)", origin)  # so the stream cannot even name it
    world.start_daemon()
    assert (prune(world).runs, count(world, "changes"), statuses(world, "r1")) == ([], 3, {"r1": "ready"})
    age(world, days=31)
    assert (prune(world).runs, count(world, "changes")) == (["r1"], 0)


def test_a_clock_that_is_briefly_ahead_prunes_nothing(world):
    history(world)
    leap(world, days=40)
    world.write("update t set n = 5 where id = 3")
    for _ in range(2):
        done = world.gmonk("prune").json
        assert (done["runs"], done["changes"]) == ([], 0) and done["clock_doubted_until"]
    assert "gmonk prune --force" in world.cli("prune", "--dry-run").stdout
    leap(world, days=-40)
    world.write("update t set n = 6 where id = 3")
    assert (prune(world).clock_doubted_until, count(world, "changes")) == (None, 4)

    age(world, days=2)  # the write that is dated in the future holds nothing up
    assert (prune(world).changes, statuses(world, "r1")) == (3, {"r1": "ready"})


def test_after_a_long_downtime_pruning_resumes_in_a_day_or_when_forced(world):
    history(world)
    leap(world, days=40)
    assert prune(world).runs == []
    assert world.gmonk("prune", "--dry-run", "--force").json["runs"] == ["r1"]
    leap(world, days=1.01)
    assert (prune(world).runs, count(world, "changes")) == (["r1"], 0)


def trusted_after(*hours):
    clock = Clock.at(START)
    for hour in hours:
        clock = clock.after_reading(START + timedelta(hours=hour))
    return (clock.trusted - START) / timedelta(hours=1)


def test_which_readings_are_trusted():
    assert trusted_after(0.5, 1, 2) == 2
    assert trusted_after(*range(960, 984)) == 0
    assert trusted_after(*range(960, 985)) == 984
    assert trusted_after(960, 961, 0.5, 985) == 0.5  # it was set right in between
    assert trusted_after(168, 336, 504) == 336  # a weekly job is one week behind
    assert trusted_after(-960, 1) == -960
