"""Bringing back a part of what a TRUNCATE or DROP saved, at two sizes. Nothing may grow faster than the rows."""

from tests.benchmarks.harness import Figure

SIZES = 40_000, 400_000
USERS = "create table users(id serial primary key, email text unique, boss int references users)"
# Each user's boss is the next one, in the first half. So one conflict there keeps a long chain away.
SHOP = f"""
{USERS}; create table posts(id int primary key, author int references users);
insert into users select n, 'u' || n, case when n < {{rows}} / 2 then n + 1 end from generate_series(1, {{rows}}) n;
insert into posts select n, n from generate_series(1, {{rows}}) n; analyze"""
SIGNUP = "insert into users (email) values ('u' || {rows} / 4)"  # it takes id 1, and the address of a user in the chain
DAMAGE = {"truncated": "truncate users, posts restart identity", "dropped": f"drop table users cascade; {USERS}"}
COMMANDS = {
    "conflicts --partial": ("conflicts", "agent", "--partial"),
    "--dry-run --force": ("reverse-run", "agent", "--dry-run", "--force"),
    "reverse-plan --where": ("reverse-plan", "agent", "--table", "users", "--where", "boss is null"),
    "reverse-run --partial": ("reverse-run", "agent", "--partial"),
}


def measure(bench, rows, damage):
    with bench.database(SHOP.format(rows=rows)) as db:
        db.install().write(damage, "agent")
        db.write(SIGNUP.format(rows=rows))
        db.settle()
        measured = {name: db.measured(*words, expect=(0, 3)) for name, words in COMMANDS.items()}
        assert db.query("select count(*) from users") == [(rows - rows // 4 + 1,)]
        return measured


def saved_rows(bench):
    small, large = map(bench.size, SIZES)
    for case, damage in DAMAGE.items():
        few, many = (measure(bench, rows, damage) for rows in (small, large))
        for name in COMMANDS:
            (short, _), (long, memory) = few[name], many[name]
            detail = f"{short:.2f} s for {small:,} rows; {long:.2f} s and {memory:.0f} MB for {large:,}"
            yield Figure(f"{name}, {case}: growth", long / short, "<= 10", detail)


BENCHMARKS = [saved_rows]
