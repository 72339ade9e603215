"""Watching a daemon from outside: its log, its metrics, its health and the journal's position."""

import http.client
import json
import time

from prometheus_client.parser import text_string_to_metric_families

from gmonk_demo.sandbox.cluster import free_port

SLOT = "from pg_replication_slots where database = current_database()"
WAITING = "select pid from pg_stat_activity where %s = any (pg_blocking_pids(pid))"


def wait_until(condition, patience=60):
    deadline = time.monotonic() + patience
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return found


def wait_for_commits(load, count=10):
    goal = load.commits + count
    wait_until(lambda: load.commits >= goal)


def log_of(world):
    return (world.folder / "daemon.log").read_text()


def version_of(world):
    return world.query("select current_setting('server_version_num')::int / 10000")[0][0]


def findings_of(world):
    return {finding["code"]: finding for finding in world.gmonk("doctor").json["findings"]}


class Port:
    """Gives the world's daemon a port of its own. Make it before the daemon starts."""

    def __init__(self, world, stuck_seconds=60):
        self.number = free_port()
        (world.folder / "gmonk.yaml").write_text(f"monitor: {{port: {self.number}, stuck_seconds: {stuck_seconds}}}")

    def get(self, path):
        conn = http.client.HTTPConnection("127.0.0.1", self.number, timeout=30)
        try:
            conn.request("GET", path)
            response = conn.getresponse()
            return response.status, response.read().decode()
        except ConnectionError:
            return None, ""
        finally:
            conn.close()

    def health(self):
        status, body = self.get("/health")
        said = json.loads(body) if status else {"healthy": False, "state": "down", "reason": "no answer"}
        assert (status == 200) == said["healthy"]
        return said

    def wait_for(self, state="capturing", healthy=True):
        return wait_until(lambda: (s := self.health())["state"] == state and s["healthy"] == healthy and s)

    def metrics(self):
        """By name, followed by the label's value where there is one."""
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return {" ".join([s.name, *s.labels.values()]): s.value for family in families for s in family.samples}
