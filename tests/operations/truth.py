"""Comparing the journal with the truth: replayed from the start, it must arrive at the live tables."""

import json
import random
import threading
from collections import Counter

import psycopg

from gmonk.database import connect
from gmonk.journal.barrier import catch_up
from tests.support import USER_TABLES

BANK = """
create table account(id int primary key, balance int not null);
insert into account select n, 0 from generate_series(1, 2000) n;
create table entry(id bigserial primary key, run text);
"""
CHANGES = "select pos, table_name, kind, key, before, after from gmonk.changes where pos > %s order by pos"
KEYS = """
select attname::text from pg_index join pg_attribute on attrelid = indrelid and attnum = any (indkey)
where indrelid = %s::regclass and indisprimary"""


def _frozen(row):
    return json.dumps(row, sort_keys=True)


class Replay:
    """Each change must start from the row that the one before it left, so one that is lost or doubled shows."""

    def __init__(self, dsn):
        self.dsn = dsn
        self.pos = 0
        self.kinds = Counter()
        self.tables = self._live()

    def _live(self):
        """Table to key to rows: one, or where there is no key, all that are equal."""
        tables = {}
        with connect(self.dsn) as conn:
            for (table,) in conn.execute(USER_TABLES).fetchall():
                key = [name for (name,) in conn.execute(KEYS, [table])]
                result = conn.execute(f"select * from {table}").pgresult
                names = [result.fname(column).decode() for column in range(result.nfields)]
                rows = tables[table] = {}
                for n in range(result.ntuples):
                    values = (result.get_value(n, column) for column in range(result.nfields))
                    row = {name: None if v is None else v.decode() for name, v in zip(names, values, strict=True)}
                    rows.setdefault(_frozen({name: row[name] for name in key or names}), []).append(row)
        return tables

    def advance(self):
        with connect(self.dsn) as conn:
            catch_up(conn)
            for pos, table, kind, key, before, after in conn.execute(CHANGES, [self.pos]):
                rows, row = self.tables[table].setdefault(_frozen(key), []), {}
                if kind != "insert":
                    assert rows, f"change {pos} is to a row of {table} that was not there: {key}"
                    row = rows.pop()
                    assert before.items() <= row.items(), f"change {pos} starts from {before}, not from {row}"
                if kind != "delete":
                    rows.append(row | after)
                self.pos = pos
                self.kinds[kind] += 1

    def check(self):
        """Call this once the writers have stopped."""
        self.advance()
        for table, live in self._live().items():
            replayed = {key: rows for key, rows in self.tables[table].items() if rows}
            wrong = [key for key in live.keys() | replayed.keys() if live.get(key) != replayed.get(key)]
            assert not wrong, f"{table} differs from its replay at {len(wrong)} keys, such as {wrong[0]}"


class Load:
    """An application and an agent that write to BANK until the block ends, through restarts too."""

    def __init__(self, world, seed=1):
        self.world = world
        self.replay = Replay(world.dsn)
        self.commits = 0
        self._random = random.Random(seed)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._work)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, failure, *_):
        self._done.set()
        self._thread.join()
        if not failure:
            self.check()

    def _work(self):
        while not self._done.wait(0.05):
            try:
                with self.world.connect() as application, self.world.connect("agent") as agent:
                    while not self._done.wait(0.01):
                        self._transfer(*self._random.choice([(application, None), (agent, "agent")]))
            except psycopg.OperationalError:
                continue

    def _transfer(self, conn, run):
        rows = 2000 if self._random.random() < 0.005 else 3
        with conn.transaction(force_rollback=self._random.random() < 0.1):
            conn.execute("update account set balance = balance + 1 where id <= %s", [rows])
            conn.execute("insert into entry(run) values (%s)", [run])
        self.commits += 1

    def check(self):
        self.replay.check()
        ((entries,),) = self.world.query("select count(*) from entry where run = 'agent'")
        seqs = [seq for (seq,) in self.world.query("select seq from gmonk.actions where run_id = 'agent' order by 1")]
        assert seqs == list(range(1, entries + 1)) and entries
        assert self.world.query("select from gmonk.event where kind = 'gap'") == []
