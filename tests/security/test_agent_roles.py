from datetime import UTC, datetime, timedelta

from gmonk.capture.actions import Runs
from gmonk.capture.batch import Batch
from gmonk.capture.markers import Writer
from tests.retention.stories import reverse
from tests.security.roles import new_role

RUNS = "select run_id, changes from gmonk.actions order by committed_at"


def test_every_write_of_an_agent_role_lands_in_a_run(world):
    world.start()
    bot = new_role(world, "bot")
    world.write(f"grant all on t to {bot}")
    with world.connect(user=bot) as pooled:  # open since before the role was added
        pooled.execute("do $$ begin update t set n = n + 1 where id = 1; end $$")
        assert world.gmonk("agent", "add", bot).json == {"role": bot}
        pooled.execute("update t set n = n + 1")
        pooled.execute("delete from t where id = 3")
        (listed,) = world.gmonk("agent", "list").json["agents"]
        generated = listed["run"]
        assert generated.startswith(bot)

        assert world.cli("agent", "start", bot, "--run", "ticket 7").stdout == "ticket 7\n"
        world.kill_daemon()
        world.start_daemon()
        pooled.execute("insert into t values (4, 0, 'x')")
        for tag in "chosen", "", "x" * 201:
            pooled.execute("select set_config('gmonk.run_id', %s, false)", [tag])
            pooled.execute("update t set n = n + 10 where id = 2")

        assert world.cli("agent", "remove", bot).code == 0
        pooled.execute("reset gmonk.run_id")
        pooled.execute("update t set n = n + 100 where id = 1")
    assert world.journal(RUNS) == [
        (generated, 3), (generated, 1), ("ticket 7", 1), ("chosen", 1), ("ticket 7", 1), ("ticket 7", 1),
    ]  # fmt: skip
    assert world.query("select distinct role from gmonk.actions") == [(bot,)]
    for run in generated, "ticket 7":
        assert not reverse(world, run).left
    assert world.query("select id, n from t order by id") == [(1, 201), (2, 210), (3, 300)]
    assert world.cli("agent", "list").stdout == "There are no agent roles.\n"
    assert world.query(
        "select command, run_id, flags from gmonk.audit_log where command like 'agent%' order by id"
    ) == [
        ("agent add", None, {"role": bot}),
        ("agent start", "ticket 7", {"role": bot}),
        ("agent remove", None, {"role": bot}),
    ]


def test_wrong_roles_and_run_ids_are_refused_and_odd_ones_work(world):
    world.start()
    odd = f'{new_role(world, "odd")} O\'Hara, "Q" \\ é'
    quoted = '"' + odd.replace('"', '""') + '"'
    world.write(f"create role {quoted} login superuser")
    assert "no role named nobody" in world.cli("agent", "add", "nobody").stderr
    assert "cannot log in" in world.cli("agent", "add", "gmonk_reader").stderr
    assert "not an agent role" in world.cli("agent", "start", odd).stderr
    assert "could forge" in world.cli("agent", "add", odd).stderr
    for run in "", "undo-0123456789ab":
        assert "1 to 200 characters" in world.cli("agent", "start", odd, "--run", run).stderr
    run = world.gmonk("agent", "start", odd).json["run"]
    world.write("update t set n = 0", user=odd)
    assert world.journal("select run_id, role from gmonk.actions") == [(run, odd)]


def test_a_generated_run_ends_after_thirty_idle_minutes_and_a_started_one_never():
    runs, start = Runs({}), datetime(2030, 1, 1, tzinfo=UTC)

    def run_at(minutes):
        return runs.action(Batch(), 1, Writer("bot", ""), "write", start + timedelta(minutes=minutes), 1).run

    first = run_at(0)
    assert [run_at(minutes) == first for minutes in (29, 58, 89)] == [True, True, False]
    runs.start(Batch(), "bot", "by hand")
    assert run_at(10_000) == "by hand"
