"""Metrics, health, `status` and `doctor`."""

import re
import socket
import subprocess
import uuid
from pathlib import Path

import pytest
from psycopg.conninfo import make_conninfo

from gmonk.database import connect
from gmonk.errors import GmonkError
from gmonk.service.health import Pulse
from gmonk.settings import Exclude, Retention, Settings
from tests.operations.watching import SLOT, Port, findings_of, log_of, wait_until
from tests.support import SIMPLE
from tests.tools import tool

ROOT = Path(__file__).parents[2]


def test_metrics_and_status_tell_what_happened(world):
    port = Port(world)
    world.start(SIMPLE + "create unlogged table scratch(n int)")
    world.write("insert into t values (4), (5); update t set n = 0 where id < 4; delete from t where id = 5", run="r1")
    assert world.gmonk("reverse-run", "r1").code == 0
    port.wait_for()
    world.journal("select")

    metrics = port.metrics()
    assert [metrics[f"gmonk_changes_total {kind}"] for kind in ("insert", "update", "delete")] == [2, 3, 1]
    assert metrics["gmonk_reversals_total applied"] == 1
    assert metrics["gmonk_reversals_total failed"] == 0  # or an alert would miss the first
    assert [metrics[f"gmonk_{name}"] for name in ("healthy", "covered_tables", "uncovered_tables", "gaps")] == [
        1,
        1,
        1,
        0,
    ]
    assert metrics["gmonk_journal_bytes"] > 0 and metrics["gmonk_retained_wal_bytes"] > 0
    page = port.get("/metrics")[1]
    subprocess.run([tool("promtool"), "check", "metrics"], input=page, text=True, check=True)

    served = {name.split()[0] for name in metrics if name.startswith("gmonk_")} | {"gmonk_wal_limit_bytes"}
    assert set(re.findall(r"gmonk_\w+", (ROOT / "deploy/alerts.yml").read_text())) <= served
    assert served <= set(re.findall(r"gmonk_\w+", (ROOT / "docs/operations.md").read_text()))

    status = world.cli("status")
    assert status.code == 0
    assert "runs: 2; gaps: 0" in status.stdout and "1 covered, 1 not" in status.stdout
    assert world.gmonk("status").json["capture"]["daemon_connected"]
    assert port.get("/")[0] == 404


def test_a_taken_port_delays_metrics_and_not_capture(world):
    port = Port(world)
    with socket.create_server(("127.0.0.1", port.number)):
        world.start()
        world.write("delete from t", run="r1")
        assert world.journal("select changes from gmonk.runs") == [(3,)]
        wait_until(lambda: "until the port is free" in log_of(world))
    port.wait_for()
    listening = [line.split()[1] for line in Path("/proc/net/tcp").read_text().splitlines() if line.split()[3] == "0A"]
    assert f"0100007F:{port.number:04X}" in listening  # on 127.0.0.1


def test_doctor_finds_each_thing_and_its_fix_works(world):
    assert findings_of(world)["not-installed"]["fix"] == "Run: gmonk install"
    large = """create table doc(id int primary key, body text); alter table doc alter body set storage external;
               insert into doc select n, repeat('x', 100000) from generate_series(1, 20) n; analyze doc;
               create table secret(n int);"""
    world.start(SIMPLE + large, Settings(exclude=Exclude(tables=["public.secret"])))
    world.journal("select")
    found = findings_of(world)
    assert "uncovered" not in found  # the one that is not covered was excluded on purpose
    assert "public.doc" in found["large-values"]["text"] and "max_slot_wal_keep_size" in found["wal-unlimited"]["fix"]
    assert (world.cli("doctor").code, world.cli("doctor", "--strict").code) == (0, 3)

    world.kill_daemon()
    wait_until(lambda: world.query(f"select active {SLOT}") == [(False,)])
    world.write("alter event trigger gmonk_ddl_command_end disable; create table unseen(id int)")
    doctor = world.gmonk("doctor")
    problems = {f["code"]: f["fix"] for f in doctor.json["findings"] if f["level"] == "problem"}
    install = "Run: gmonk install"
    assert doctor.code == 3
    assert problems == {"no-daemon": "Run: gmonk daemon", "uncovered": install, "no-event-triggers": install}

    assert world.cli("install").code == 0
    world.start_daemon()
    world.journal("select")
    assert world.cli("doctor").code == 0


def test_runs_that_the_size_limit_would_block_are_reported_first(world):
    port = Port(world)
    world.start(settings=Settings(retention=Retention(max_size_mb=0.01, check_seconds=0.1)))
    world.write("update t set n = n + 1 where id = 1", run="fragile")
    world.write("do $$ begin for i in 1..1000 loop update t set n = n + 1 where id = 1; end loop; end $$")
    wait_until(lambda: port.metrics().get("gmonk_retention_runs_at_risk") == 1)
    assert "fragile" in findings_of(world)["journal-full"]["text"]


def test_a_daemon_that_is_alive_and_gets_nowhere_is_unhealthy():
    assert Pulse(turned_at=99, waiting_since=95, state="capturing").trouble(100, patience=10) is None
    assert Pulse(turned_at=99, state="standby").trouble(100, patience=10) is None
    assert "not turned" in Pulse(turned_at=80, state="standby").trouble(100, patience=10)
    assert "not moved" in Pulse(turned_at=99, waiting_since=80, state="capturing").trouble(100, patience=10)


def test_a_password_reaches_no_log_and_no_answer(world):
    role, password = f"daemon_{uuid.uuid4().hex[:8]}", "hunter2"
    port = Port(world)
    world.write(SIMPLE)
    assert world.cli("install").code == 0
    world.write(f"create role {role} login replication in role gmonk_operator")
    world.env["GMONK_DSN"] = make_conninfo(world.dsn, user=role, password=password)
    world.start_daemon()
    port.wait_for()

    world.write(f"alter role {role} nologin; select pg_terminate_backend(active_pid) {SLOT}")
    wait_until(lambda: "not permitted to log in" in (port.health()["reason"] or ""))
    assert port.metrics()["gmonk_database_up"] == 0
    said = [log_of(world), port.get("/health")[1], port.get("/metrics")[1], world.cli("daemon", "--verbose").stderr]
    assert "not permitted" in said[0] and "not permitted" in said[-1] and password not in "".join(said)


@pytest.mark.parametrize(
    "dsn",
    [
        "postgresql://me:p@hunter2@/shop",
        "postgresql://:1/hunter2@/shop",
        "postgresql://me:%hunter2@/shop",
        "postgresql+psycopg://me:hunter2@/shop",
        "password=two hunter2",
    ],
)
def test_a_malformed_connection_string_is_not_quoted(dsn):
    with pytest.raises(GmonkError, match="malformed") as refusal:
        connect(dsn)
    assert "hunter2" not in str(refusal.value)


def test_doctor_names_a_full_disk(world):
    """The error is the server's for a full disk, raised wherever the daemon or the doctor would take space."""
    world.start()
    world.write("""
        create function no_space() returns trigger language plpgsql as 'begin raise disk_full; end';
        create function no_room() returns event_trigger language plpgsql as 'begin raise disk_full; end';
        create trigger full_disk before insert on gmonk.pack execute function no_space();
        create event trigger full_disk on ddl_command_start when tag in ('create table as') execute function no_room();
        update t set n = 0""")
    assert findings_of(world)["disk-full"]["level"] == "problem"
    world.write("drop function no_space cascade")
    assert len(world.journal("select from gmonk.changes")) == 3
