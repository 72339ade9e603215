"""The row limits, and the alerts that reach the log, the metrics and `alerts.command`."""

import json

import psycopg
import pytest

from gmonk.errors import GmonkError
from gmonk.settings_file import read_settings
from tests.operations.watching import Port, log_of, wait_until

ROWS = "create table t(id int primary key, note text); insert into t select g, 'private' from generate_series(1, 100) g"
LIMITS = "limits: {alert_rows: 10, stop_rows: 20}"


def start(world, command, more=""):
    port, file = Port(world), world.folder / "gmonk.yaml"
    file.write_text(f"{file.read_text()}\n{LIMITS}\nalerts: {{command: {json.dumps(command)}, {more}}}")
    world.start(ROWS, read_settings(file))
    return port


def change(world, rows, run="r1"):
    """Whether the run is stopped once they are journaled."""
    world.write(f"update t set note = note || '.' where id <= {rows}", run)
    return world.journal("select stopped from gmonk.runs where run_id = %s", run)[0][0]


def events(world, count):
    file = world.folder / "events"
    wait_until(lambda: file.exists() and file.read_text().count("\n") >= count)
    assert "private" not in file.read_text()
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_a_run_is_warned_of_once_and_stopped_each_time_that_it_uses_up_its_rows(world):
    port = start(world, ["sh", "-c", "cat >> events"])
    assert "events" not in str(world.query("select settings from gmonk.config"))
    world.write("update t set note = 'private too'")
    assert not change(world, 10) and world.query("select from gmonk.alert") == []
    assert not change(world, 1)
    events(world, 1)
    world.kill_daemon()
    world.start_daemon()
    assert not change(world, 9) and not change(world, 5, "r2")
    assert change(world, 1)
    with pytest.raises(psycopg.OperationalError, match="run r1 is stopped"):
        change(world, 1)
    metrics = port.metrics()
    assert metrics["gmonk_stops"] == 1 and metrics["gmonk_last_alert_timestamp_seconds stop_rows"] > 0

    assert world.gmonk("reverse-run", "r1", "--force").json["reversal"]
    assert world.cli("resume", "r1").code == 0
    assert not change(world, 20)
    assert change(world, 1)
    told = [(event["event"], event["run"], event["rows"], event["limit"]) for event in events(world, 3)]
    assert told == [("alert_rows", "r1", 11, 10), ("stop_rows", "r1", 21, 20), ("stop_rows", "r1", 42, 20)]
    assert (log_of(world).count("limits.alert_rows"), log_of(world).count("limits.stop_rows")) == (1, 2)
    assert len(world.query("select from gmonk.audit_log where command = 'stop' and detail ~ 'stop_rows'")) == 2


def test_truncated_and_dropped_rows_count_and_alert_whoever_removed_them(world):
    start(world, ["sh", "-c", "cat >> events"])
    world.write("create table empty(id int)")
    for name, rows in ("a", 8), ("b", 13), ("c", 2), ("d", 3):
        world.write(f"create table {name} as select * from t where id <= {rows}")
    world.write("truncate empty; drop table empty")
    world.write("truncate c; drop table d")
    world.write("truncate a", "r1")
    world.write("drop table b", "r1")
    assert world.journal("select stopped from gmonk.runs where run_id = 'r1'") == [(True,)]
    reversal = world.gmonk("reverse-run", "r1").json["reversal"]
    assert world.gmonk("reverse-run", reversal).applied  # which removes them again
    assert world.journal("select count(*) from gmonk.alert") == [(5,)]
    told = sorted((each["rows"], each["event"], each["run"], each.get("tables")) for each in events(world, 5))
    assert told == [
        (5, "rows_removed", None, ["public.c", "public.d"]),
        (8, "rows_removed", "r1", ["public.a"]),
        (13, "rows_removed", "r1", ["public.b"]),
        (21, "alert_rows", "r1", None),
        (21, "stop_rows", "r1", None),
    ]


def test_a_command_that_hangs_or_is_missing_holds_up_nothing(world):
    start(world, ["sh", "-c", "cat >> events; while [ ! -e done ]; do sleep 0.1; done"], "timeout: 100")
    try:
        assert not change(world, 11)
        events(world, 1)
        assert change(world, 10)
        wait_until(lambda: "limits.stop_rows" in log_of(world))
        world.kill_daemon()
    finally:
        (world.folder / "done").touch()

    world.write("delete from t where id <= 15", "r2")
    (world.folder / "gmonk.yaml").write_text("alerts: {command: [./missing]}")
    once = world.cli("daemon", "--once")
    failed = [line["alert"] for line in map(json.loads, once.stderr.splitlines()) if line["level"] == "error"]
    assert (once.code, failed) == (0, [2, 3])  # the one that was left waiting, and the new one


@pytest.mark.parametrize("text", ["limits: {stop_rows: 0}", "limits: {alert_rows: many}", "alerts: {command: page me}"])
def test_bad_settings_are_named(tmp_path, text):
    (tmp_path / "gmonk.yaml").write_text(text)
    with pytest.raises(GmonkError, match=text.partition(":")[0]):
        read_settings(tmp_path / "gmonk.yaml")
