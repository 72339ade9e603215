"""An application beside an undo, and a journal whose owner is no superuser."""

import json
import os
import random
import subprocess
import threading
import time
from contextlib import contextmanager

import psycopg

from tests.security.roles import become, new_role
from tests.support import GMONK, USER_TABLES

LOCK_WAITS = "select pid from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"


def start_without_superuser(world, setup):
    """The tables get an ordinary owner, and a member of that role installs gmonk."""
    owner = new_role(world, "owner")
    admin = new_role(world, "admin", f"createrole replication in role {owner}")
    ((database,),) = world.query("select current_database()")
    world.write(f"grant create on database {database} to {admin}; grant create on schema public to {owner}")
    for role in ("gmonk_operator", "gmonk_reader"):  # an earlier test's install may have made them
        if world.query("select from pg_roles where rolname = %s", role):
            world.write(f"grant {role} to {admin} with admin option")
    for (table,) in world.query(USER_TABLES):
        world.write(f"alter table {table} owner to {owner}")
    world.write(f"set role {owner}; {setup}")
    become(world, admin)
    installed = world.cli("install")
    assert installed.code == 0, installed.stderr
    world.start_daemon()
    return world


@contextmanager
def in_background(world, *args):
    """A command that the test can signal. `statuses()` waits for its end."""
    options = {"env": os.environ | world.env, "cwd": world.folder, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([GMONK, *args, "--json"], text=True, **options) as command:

        def statuses():
            out, err = command.communicate(timeout=100)
            assert command.returncode in (0, 3), err
            return [action["status"] for action in json.loads(out)["actions"]]

        command.statuses = statuses
        try:
            yield command
        finally:
            command.kill()


class Clients:
    """Sessions that repeat a transaction. `statements` gives one's statements from a source of randomness."""

    def __init__(self, world, statements, count=4, pause=0.005):
        self.commits, self.errors, self.slow = 0, [], []
        self._world, self._statements, self._pause = world, statements, pause
        self._done, self._counting = threading.Event(), threading.Lock()
        self._threads = [threading.Thread(target=self._run, args=(seed,)) for seed in range(count)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()

    def _run(self, seed):
        chance = random.Random(seed)
        with self._world.connect() as conn:
            while not self._done.wait(self._pause):
                started = time.monotonic()
                try:
                    with conn.transaction():
                        for statement in self._statements(chance):
                            conn.execute(statement)
                except psycopg.Error as error:
                    self.errors.append(error)
                    continue
                with self._counting:
                    self.commits += 1
                    if time.monotonic() - started > 0.5:
                        self.slow.append((seed, time.monotonic() - started))


def transfers(table, rows):
    """The lower id goes first, so that the clients cannot deadlock among themselves."""

    def statements(chance):
        low, high = sorted(chance.sample(range(1, rows + 1), 2))
        return [f"update {table} set n = n - 1 where id = {low}", f"update {table} set n = n + 1 where id = {high}"]

    return statements
