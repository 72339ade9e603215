"""Whatever happens to the daemon, its connections or the journal, each change is journaled once."""

import random
import select
import signal
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from gmonk_demo.sandbox import Cluster
from tests.operations.truth import BANK, Load, Replay
from tests.operations.watching import SLOT, WAITING, Port, findings_of, log_of, wait_for_commits, wait_until
from tests.support import World


def test_the_replay_notices_a_lost_and_a_doubled_change(world):
    world.start(BANK)
    sound, lost, doubled = Replay(world.dsn), Replay(world.dsn), Replay(world.dsn)
    for _ in range(2):
        world.write("update account set balance = balance + 1 where id = 1", "agent")
    sound.check()
    world.write("""create temp table again as select * from gmonk.change order by pos desc limit 1;
                   update again set pos = pos + 1000; insert into gmonk.change table again""")
    with pytest.raises(AssertionError, match="starts from"):
        doubled.check()
    world.write("delete from gmonk.change where pos > (select min(pos) from gmonk.change)")
    with pytest.raises(AssertionError, match="differs from its replay"):
        lost.check()


def test_kill_9_at_random_moments_under_load(world):
    world.start(BANK)
    moments = random.Random(6)
    with Load(world):
        for _ in range(8):
            world.journal("select")
            time.sleep(moments.uniform(0, 0.2))
            world.kill_daemon()
            world.start_daemon()


def test_a_huge_transaction_takes_bounded_memory_and_survives_a_kill_in_its_middle(world):
    world.start("create table blob(id int primary key, body text)")
    with world.connect("loader") as conn:
        conn.execute("insert into blob select n, repeat(md5(n::text), 125) from generate_series(1, 50000) n")
        wait_until(lambda: conn.execute("select last_value > 3 from gmonk.progress").fetchone()[0])
    world.kill_daemon()
    world.start_daemon()

    assert world.journal("select seq, changes from gmonk.actions") == [(1, 50000)]
    assert world.query("select count(*), count(distinct key) from gmonk.change") == [(50000, 50000)]
    peak_kb = int(Path(f"/proc/{world.daemon.pid}/status").read_text().split("VmHWM:")[1].split()[0])
    assert peak_kb < 150_000  # the transaction has 200 MB


def test_a_server_restart_and_a_crash(tmp_path):
    with Cluster() as cluster:
        world = World(cluster.dsn, tmp_path)
        try:
            world.start(BANK)
            with Load(world) as load:
                for mode in ("fast", "immediate", "immediate"):
                    wait_for_commits(load)
                    world.journal("select")
                    wait_for_commits(load, 3)
                    cluster.restart(mode)  # a fast shutdown would hang if the daemon held it up
            assert world.daemon.poll() is None
        finally:
            world.kill_daemon()


class Wire:
    """Stands between the daemon and the server, and cuts every connection after a given number of bytes."""

    def __init__(self, dsn):
        server = conninfo_to_dict(dsn)
        self._server = ("127.0.0.1", int(server["port"]))
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.dsn = make_conninfo(dsn, host="127.0.0.1", port=self.listener.getsockname()[1])
        self.fuses = {}  # "up" or "down", to the bytes that may still pass
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while client := self.listener.accept()[0]:
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        with client, socket.create_connection(self._server) as server, suppress(OSError):
            while data := (source := select.select([client, server], [], [])[0][0]).recv(65536):
                way, sink = ("up", server) if source is client else ("down", client)
                left = self.fuses.get(way)
                sink.sendall(data[:left])
                if left is not None and left < len(data):
                    self.fuses.pop(way, None)
                    return
                if left is not None:
                    self.fuses[way] = left - len(data)


def test_connections_cut_in_mid_message_and_ended_by_the_server(world):
    wire = Wire(world.dsn)
    world.env["GMONK_DSN"] = wire.dsn
    port = Port(world)
    world.start(BANK)
    places = random.Random(6)
    with wire.listener, Load(world):
        for way in ("down", "up") * 3:
            world.journal("select")
            wire.fuses[way] = places.randrange(5000)
            wait_until(lambda: not wire.fuses)
        for kind in ("walsender", "client backend"):
            world.journal("select")
            world.query(
                "select pg_terminate_backend(pid) from pg_stat_activity "
                "where datname = current_database() and application_name = 'gmonk' and backend_type = %s",
                kind,
            )
        world.journal("select")
        assert port.metrics()["gmonk_interruptions_total"] >= 4


def test_a_journal_locked_for_longer_than_wal_sender_timeout(world):
    world.env["PGOPTIONS"] = "-c wal_sender_timeout=3s"
    port = Port(world, stuck_seconds=2)
    world.start(BANK)
    port.wait_for()
    with Load(world), world.connect() as dba:
        sender = world.query(f"select active_pid {SLOT}")
        with dba.transaction():
            dba.execute("lock gmonk.change in share mode")
            assert "has not moved" in port.wait_for(healthy=False)["reason"]
            assert f"pid {dba.info.backend_pid} " in findings_of(world)["locked"]["text"]
            assert port.metrics()["gmonk_lag_seconds"] > 2
        port.wait_for()
        assert world.query(f"select active_pid {SLOT}") == sender


def test_what_cannot_be_stored_is_never_confirmed(world):
    port = Port(world)
    world.start(BANK)
    with Load(world):
        world.write("""set session_replication_role = replica;
            create function full_disk() returns trigger language plpgsql
            as 'begin raise disk_full using message = ''no space left'', detail = ''a row to keep private''; end';
            create trigger full_disk before insert on gmonk.pack execute function full_disk()""")
        world.write("insert into entry default values")
        ((unstored,),) = world.query("select pg_current_wal_lsn()")
        assert "no space left" in port.wait_for("interrupted", healthy=False)["reason"]
        wait_until(lambda: port.metrics()["gmonk_interruptions_total"] >= 4)

        confirmed = f"select confirmed_flush_lsn <= s.lsn and s.lsn < %s from gmonk.state s, (select * {SLOT}) r"
        assert world.query(confirmed, unstored) == [(True,)]
        world.write("drop function full_disk cascade")
        port.wait_for()
    assert "no space left" in log_of(world) and "private" not in log_of(world)


def test_a_standby_takes_over_the_slot_and_the_port(world):
    port = Port(world)
    world.start(BANK)
    port.wait_for()
    first = world.daemon
    try:
        with Load(world) as load:
            world.start_daemon()
            wait_until(lambda: "standing by" in log_of(world) and "until the port is free" in log_of(world))
            assert world.cli("daemon", "--once").code == 0
            first.kill()
            wait_for_commits(load)
        port.wait_for()
    finally:
        first.kill()
        first.wait()
    world.daemon.send_signal(signal.SIGTERM)
    assert world.daemon.wait(30) == 0

    world.write("update account set balance = 0 where id = 9", run="late")
    assert world.cli("daemon", "--once").code == 0
    assert world.query("select changes from gmonk.runs where run_id = 'late'") == [(1,)]


def test_a_standby_takes_over_from_a_daemon_that_froze_in_mid_batch(world):
    world.env["PGOPTIONS"] = "-c wal_sender_timeout=3s"
    world.start(BANK)
    frozen = world.daemon
    try:
        with Load(world) as load, world.connect() as dba:
            world.journal("select")
            with dba.transaction():
                dba.execute("lock gmonk.change in share mode")
                wait_until(lambda: world.query(WAITING, dba.info.backend_pid))
                frozen.send_signal(signal.SIGSTOP)
            world.start_daemon()
            world.journal("select")
            frozen.send_signal(signal.SIGCONT)
            wait_until(lambda: "interrupted" in log_of(world))
            wait_for_commits(load)
    finally:
        frozen.kill()
        frozen.wait()


def test_an_idle_slot_lets_go_of_wal_that_other_databases_write(world, cluster):
    world.start()
    world.journal("select")
    World(cluster.dsn, None).write("select pg_logical_emit_message(true, 'elsewhere', repeat('x', 1000000))")
    ((written,),) = world.query("select pg_current_wal_lsn()")
    wait_until(lambda: world.query(f"select confirmed_flush_lsn >= %s {SLOT}", written) == [(True,)])
