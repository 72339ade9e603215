"""The systemd unit and the alert rules, checked by the programs that will read them."""

import json
import signal
import socket
import subprocess
from pathlib import Path

import yaml

from tests.support import GMONK
from tests.tools import tool

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy/alerts.yml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}

GB = 2**30
FAILED = 'gmonk_reversals_total,outcome="failed"'
STOPPED = 'gmonk_last_alert_timestamp_seconds,event="stop_rows"'
REMOVED = 'gmonk_last_alert_timestamp_seconds,event="rows_removed"'
WELL = {
    "up": 1,
    "gmonk_healthy": 1,
    "gmonk_capture_broken": 0,
    "gmonk_lag_seconds": 5,
    "gmonk_lag_bytes": 1000,
    "gmonk_retained_wal_bytes": 11 * GB,
    "gmonk_wal_limit_bytes": 20 * GB,
    "gmonk_last_gap_timestamp_seconds": 0,
    "gmonk_retention_runs_at_risk": 0,
    "gmonk_uncovered_tables": 0,
    FAILED: 3,
    STOPPED: 0,
    REMOVED: 0,
}
TROUBLE = {
    "GmonkDown": {"up": 0},
    "GmonkUnhealthy": {"gmonk_healthy": 0},
    "GmonkCaptureBroken": {"gmonk_capture_broken": 1},
    "GmonkLagging": {"gmonk_lag_seconds": 90},
    "GmonkSlotNearlyLost": {"gmonk_retained_wal_bytes": 17 * GB},
    "GmonkWalPilingUp": {"gmonk_wal_limit_bytes": None},
    "GmonkGapRecorded": {"gmonk_last_gap_timestamp_seconds": 7000},
    "GmonkEvidenceAtRisk": {"gmonk_retention_runs_at_risk": 2},
    "GmonkTablesUncovered": {"gmonk_uncovered_tables": 1},
    "GmonkReversalFailed": {FAILED: "0+1"},
    "GmonkLimitPassed": {STOPPED: 7000},
    "GmonkRowsRemoved": {REMOVED: 7000},
}


def run(program, *arguments):
    done = subprocess.run([tool(program), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_systemd_accepts_the_unit_and_finds_it_confined(tmp_path, monkeypatch):
    monkeypatch.setenv("SYSTEMD_UNIT_PATH", str(tmp_path))  # the machine may have no units of its own
    (tmp_path / "sysinit.target").write_text("[Unit]\nDescription=What every service requires\n")
    unit = tmp_path / "gmonk@shop.service"
    unit.write_text((ROOT / "deploy/gmonk@.service").read_text().replace("/opt/gmonk/bin/gmonk", GMONK))
    # An unknown key is only a warning, so the output counts too.
    assert "gmonk" not in run("systemd-analyze", "verify", "--recursive-errors=no", unit)
    run("systemd-analyze", "security", "--offline=true", "--threshold=15", unit)  # an exposure of 1.5 out of 10


def test_the_watchdog_is_fed_by_the_work_loop(world, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{tmp_path}"[:100])
        systemd.settimeout(60)
        world.env |= {"NOTIFY_SOCKET": f"@{tmp_path}"[:100], "WATCHDOG_USEC": "400000"}
        world.start()
        notices = iter(lambda: systemd.recv(1000).decode(), None)
        assert next(notices) == "READY=1"
        assert "STATUS=capturing" in notices and [next(notices), next(notices)] == ["WATCHDOG=1"] * 2

        # Opening a session waits for this lock in the work loop itself, and no other thread covers for it.
        with world.connect() as dba, dba.transaction():
            dba.execute("lock gmonk.migration")
            dba.execute(
                "select pg_terminate_backend(active_pid) from pg_replication_slots where database = current_database()"
            )
            assert any(notice.startswith("STATUS=interrupted") for notice in notices)
            silent = []
            while "lock timeout" not in (notice := next(notices)):
                silent.append(notice)
            assert len(silent) <= 1  # in two seconds, where twenty were due

        assert "STATUS=capturing" in notices
        world.daemon.send_signal(signal.SIGTERM)
        assert "STOPPING=1" in notices
        assert world.daemon.wait(30) == 0


def story(name):
    series = [
        {"series": '{}{{job="gmonk"{}{}}}'.format(*metric.partition(",")), "values": f"{value}x120"}
        for metric, value in (WELL | TROUBLE.get(name, {})).items()
        if value is not None
    ]
    firing = [{"labels": f'{{alertname="{name}"}}', "value": 1}] if name else []
    expr = 'count by (alertname) (ALERTS{alertstate="firing"})'
    check = {"expr": expr, "eval_time": "2h", "exp_samples": firing}
    return {"interval": "1m", "input_series": series, "promql_expr_test": [check]}


def test_each_alert_fires_alone_for_its_own_trouble(tmp_path):
    assert TROUBLE.keys() == RULES.keys()
    run("promtool", "check", "rules", ALERTS)
    stories = tmp_path / "stories.yml"
    stories.write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [story(name) for name in [None, *RULES]]}))
    run("promtool", "test", "rules", stories)


def test_the_manual_says_what_to_do_about_each_alert():
    assert [name for name in RULES if f"`{name}`" not in (ROOT / "docs/operations.md").read_text()] == []
