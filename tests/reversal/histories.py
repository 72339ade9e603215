"""Random histories of one-row statements, and the twin database that says what they should come to."""

import random
from dataclasses import dataclass

import psycopg
from psycopg import sql

from gmonk.database import connect
from gmonk.journal.images import ABSENT, Codec
from tests.support import snapshot

TABLES = """
create table account(id int primary key, hits int, n int, m numeric(12, 2), doc jsonb, tags int[], note text);
create table card(id int primary key, account int, code text);
create table seat(id int, name text, n int);
create table log(word text, n int);"""
# The twin goes without: a value that was taken and freed again may be taken there while it is still held.
CONSTRAINTS = """
alter table card add foreign key (account) references account, add unique (code);
alter table seat add primary key (id);"""
ROWS = """
delete from card; delete from account; delete from seat; delete from log;
insert into account select g, 0, 100, 10.25, '{"a": 0, "o": {"x": 0}}', '{0}', 'a' from generate_series(0, 3) g;
insert into card values (1, 1, 'p'), (2, 2, 'q');
insert into seat values (1, 'x', 0), (2, 'y', 0);
insert into log values ('x', 1), ('x', 1), ('y', 1);"""
HOLDS = """
select not exists (select from card c where not exists (select from account where id = c.account))
   and (select count(code) = count(distinct code) from card)"""
REVERSALS = """
select c.pos, c.undoes, c.root, c.kind, c.ops, c.before, c.after, l.table_name, l.names
from gmonk.change c join gmonk.layout l on l.id = c.layout where c.pos > %s and c.owner is not null order by c.pos"""


def commuting(rng: random.Random, row: int | None = None) -> str:
    fresh = rng.randrange(1, 10**6)
    assignment = rng.choice([
        f"n = n + {rng.randint(1, 20)}",
        f"n = n - {rng.randint(1, 20)}",
        f"m = m + {rng.randint(1, 999) / 100}",
        f"""doc = doc || '{{"k{fresh}": 1}}'""",
        f"doc = jsonb_set(doc, '{{o,k{fresh}}}', '2')",
        f"tags = array_append(tags, {fresh})",
    ])  # fmt: skip
    return f"update account set {assignment} where id = {row or rng.randint(1, 3)}"


def independent(rng: random.Random) -> str:
    """Nothing else writes this row."""
    return f"update account set hits = hits + {rng.randint(1, 9)} where id = 0"


def assignment(rng: random.Random, row: int) -> str:
    change = rng.choice([
        f"n = {rng.choice([0, 100, 110])}",
        f"n = n * {rng.choice([2, 3])}",
        f"m = m * {rng.choice([1.1, 2, 0.5])}",
        f"note = '{rng.choice('abc')}'",
        f"""doc = doc || '{{"a": {rng.randint(0, 2)}}}'""",
        "doc = doc - 'a'",
        f"tags = '{{{rng.randint(0, 2)}}}'",
    ])  # fmt: skip
    return f"update account set {change} where id = {row}"


def anything(rng: random.Random) -> str:
    row, card, word = rng.randint(1, 4), rng.randint(1, 3), rng.choice("xy")
    one = f"ctid = (select ctid from log where word = '{word}' and n = {rng.randint(1, 2)} limit 1)"
    return rng.choice([
        *(commuting(rng) for _ in range(6)),
        *(assignment(rng, row) for _ in range(5)),
        f"update account set n = n - 60 where id = {row} and n >= 60",
        f"""insert into account values ({row}, 0, {rng.choice([5, 100])}, 1, '{{"o": {{}}}}', '{{}}', 'a')""",
        f"delete from account where id = {row}",
        f"update seat set id = {rng.randint(1, 4)} where name = '{word}'",
        f"update seat set n = n + 1 where name = '{word}'",
        f"insert into card values ({card}, {row}, '{rng.choice('pqr')}')",
        f"update card set code = '{rng.choice('pqr')}' where id = {card}",
        f"update card set account = {row} where id = {card}",
        f"delete from card where id = {card}",
        f"insert into log values ('{word}', 1)",
        f"delete from log where {one}",
    ])  # fmt: skip


def reading(rng: random.Random) -> str:
    row, other = rng.randint(1, 3), rng.randint(1, 3)
    return rng.choice([
        f"update account set note = (select n from account where id = {other}) where id = {row}",
        f"update account set note = n || '/' || m where id = {row}",
        f"update account a set hits = c.account from card c where a.id = {row} and c.id = {other}",
        f"update account set hits = {rng.randint(1, 9)} where id = {row} and n > 95",
        f"update seat set n = (select count(*) from card) where name = '{rng.choice('xy')}'",
        f"insert into log select note, n from account where id = {row}",
    ])  # fmt: skip


@dataclass
class Write:
    place: tuple[int, int]  # in the twin's order
    statement: str
    stands: bool = True


class Twin:
    """Runs, from the start, the writes that gmonk says still stand."""

    def __init__(self, dsn):
        self.dsn = dsn
        self.conn = connect(dsn)
        self.conn.execute("set search_path = public;" + TABLES)
        self.writes: dict[int, Write] = {}
        self._about: dict[int, Write] = {}
        self._read_to = 0

    def restart(self, pos):
        self.writes, self._about, self._read_to = {}, {}, pos

    def add(self, pos, statement):
        self.writes[pos] = self._about[pos] = Write((pos, 0), statement)

    def follow(self, conn, override=None):
        """Take in the latest reversal. `override` is its place and statement, if it had one."""
        revived = set()
        for pos, undoes, root, kind, ops, before, after, table, names in conn.execute(REVERSALS, [self._read_to]):
            self._read_to = pos
            row = table, (before or after).split("\x01")[0]
            if kind == "u" and row in revived:  # the row that came back is a new one, however it then changes
                ops = ops.translate(str.maketrans("samjp", "!!!!!"))
            if "!" in (ops or ""):
                revived |= {row} if kind == "i" else set()
                self.add(pos, forced(table, names, kind, ops, before, after))
            elif table == "log" and ops == "=":  # forced: someone's delete of an equal row has taken this one
                self._about[pos] = Write((pos, 0), "")
            elif undoes:
                write = self._about[pos] = self._about[undoes]
                write.stands = not write.stands
            elif root:
                write = self._about[pos] = self._about[root]
                write.stands = True
            else:
                self.writes[pos] = self._about[pos] = Write((override[0], pos), override[1])

    def state(self):
        standing = sorted((write for write in self.writes.values() if write.stands), key=lambda write: write.place)
        self.conn.execute(ROWS + "".join(f"{write.statement};" for write in standing))
        return snapshot(self.dsn)


def forced(table, names, kind, ops, before, after):
    """What --force wrote is a plain write of its own, and cancels nothing."""
    old, new = (image and Codec("utf-8", {}).decode(image) for image in (before, after))
    if kind == "i":
        return sql.SQL("insert into {} values ({})").format(sql.SQL(table), sql.SQL(", ").join(new)).as_string()
    tests = " and ".join(f"{name} = {sql.quote(value)}" for name, value in zip(names, old, strict=True))
    row = f"ctid = (select ctid from log where {tests} limit 1)" if table == "log" else f"id = {old[0]}"
    if table == "seat":  # its key moves
        row = f"name = '{old[1]}'"
    if kind == "d":
        return f"delete from {table} where {row}"
    cells = [
        (name, was if now == ABSENT else now)
        for name, code, was, now in zip(names, ops, old, new, strict=True)
        if code == "!"
    ]
    return f"update {table} set {', '.join(f'{name} = {sql.quote(value)}' for name, value in cells)} where {row}"


def attempt(conn, statement):
    """Whether it wrote its row. One that would not is left out of the history."""
    try:
        with conn.transaction():
            return conn.execute(statement).rowcount == 1
    except psycopg.IntegrityError:
        return False
