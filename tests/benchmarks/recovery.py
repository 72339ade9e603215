"""An incident with thousands of conflicts, at two sizes: no command may grow faster than the rows."""

from tests.benchmarks.harness import Figure

TABLES = """
create table users(id int primary key, email text unique);
create table orders(id int primary key, buyer int references users on delete cascade, state text, note text);
create index on orders (buyer);
insert into users select g, g || '@example.com' from generate_series(1, {half}) g;
insert into orders select g, case when g % 10 = 0 then g end, 'open', 'n' || g from generate_series(1, {half}) g"""
DAMAGE = ["delete from users", "update orders set state = 'void', note = null"]
# Every sixth address signs up again, and every sixth order is paid.
LATER = """
insert into users select -g, g || '@example.com' from generate_series(6, {half}, 6) g;
update orders set state = 'paid' where id % 6 = 1"""
COMMANDS = [
    ["reverse-plan"],
    ["conflicts", "--csv"],
    ["conflicts", "--json", "--partial"],
    ["reverse-plan", "--sql", "--partial"],
    ["reverse-plan", "--seq", "2"],
    ["reverse-plan", "--table", "users"],
    ["reverse-plan", "--table", "orders", "--column", "note"],
    ["reverse-plan", "--table", "orders", "--key", "id=2"],
    ["reverse-plan", "--table", "orders", "--where", "id % 2 = 0"],
    ["reverse-run"],
    ["reverse-run", "--partial"],
    ["reverse-plan", "--by-value"],  # of what is left
]


def recovery(bench):
    def timings(rows):
        with bench.database(TABLES.format(half=rows // 2)) as db:
            db.install().each(DAMAGE, "agent")
            db.write(LATER.format(half=rows // 2))
            times = {}
            for name, *options in COMMANDS:
                db.catch_up()
                times[" ".join([name, *options])] = db.timed(name, "agent", *options, expect=(0, 3))
            left = db.gmonk("reverse-plan", "agent").json
            assert left["actions"][0]["conflicts"] == rows // 2 // 6, left
            return times

    few, many = bench.size(40_000), bench.size(400_000)
    small, large = (bench.medians(lambda rows=rows: timings(rows)) for rows in (few, many))
    for name in small:
        detail = f"{small[name]:.2f} s on {few:,} rows, {large[name]:.2f} s on {many:,}"
        yield Figure(f"10 x the rows: {name}", large[name] / small[name], "<= 12", detail)


BENCHMARKS = [recovery]
