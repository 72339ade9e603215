"""Copies are complete, and are made and restored with no more rights than their table's owner has."""

from concurrent.futures import ThreadPoolExecutor

from tests.schema.dumps import ROLE, state

WAITING = "select count(*) from pg_stat_activity where wait_event_type = 'Lock' and datname = current_database()"


def test_a_row_that_is_committed_while_the_statement_waits_is_saved(world):
    world.start()
    for n, statement in enumerate(["truncate t", "alter table t drop note", "drop table t"], 4):
        with ThreadPoolExecutor(1) as pool, world.connect() as other:
            other.execute(f"begin; insert into t values ({n}, 0, 'late')")
            destroying = pool.submit(world.write, statement, run=f"r{n}")
            while world.query(WAITING) == [(0,)] and not destroying.done():
                pass
            other.execute("commit")
            destroying.result()
        assert world.gmonk("reverse-run", f"r{n}").statuses == ["ready"]
    assert world.query("select id from t where note = 'late' order by id") == [(4,), (5,), (6,)]


def test_the_indexes_of_a_large_table_are_built_anew_and_as_they_were(world):
    world.start(
        """create table t(id int primary key, n int constraint once unique deferrable, note text);
        insert into t select n, n, n from generate_series(1, 20000) n;
        create index i on t (note) with (fillfactor = 50); comment on index i is 'kept'; alter table t cluster on i"""
    )
    before = state(world.dsn)
    for statement in ("create index on t (n, id)", "alter table t alter n type text", "truncate t"):
        world.write(statement, run="r1")
    assert world.gmonk("reverse-run", "r1").statuses == ["ready"] * 3
    assert state(world.dsn) == before


def test_restoring_runs_a_tables_code_as_its_owner(world):
    world.start(
        ROLE.format("app")
        + """
        create schema mine authorization app; set role app;
        create function mine.check_caller(n int) returns int language plpgsql immutable as $$
        begin
            assert current_user = 'app', 'called as ' || current_user;
            return n;
        end $$;
        create domain mine.d as int check (mine.check_caller(value) > 0);
        create table mine.t(id int primary key check (mine.check_caller(id) > 0), d mine.d, ds mine.d[] default '{1}',
                            g int generated always as (mine.check_caller(1)) stored);
        create index on mine.t (mine.check_caller(id));
        alter table mine.t add check (id >= mine.check_caller(1)), add n int not null default 1;
        create view mine.v as select '{1}'::mine.d[];
        insert into mine.t values (1, 1)"""
    )
    # Whoever plans a query on the table calls this.
    world.write("create index on mine.t ((id + mine.check_caller(1)))", user="app")
    for statement in ("alter table mine.t drop d, drop n", "truncate mine.t", "drop schema mine cascade"):
        world.write(f"set constraint_exclusion = on; {statement}", run="r1", user="app")
    answer = world.gmonk("reverse-run", "r1")
    assert answer.statuses == ["ready"] * 3, answer.reasons
    with world.connect(user="app") as conn:
        assert conn.execute("select id, d, g from mine.t").fetchall() == [(1, 1, 1)]
        assert conn.execute("select count(*) from gmonk.lent_rows").fetchone() == (0,)
