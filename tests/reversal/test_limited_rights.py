"""Row security, partitions' triggers and replica mode, where the journal's or the table's owner is no superuser."""

import psycopg
import pytest

from tests.reversal.traffic import start_without_superuser
from tests.security.roles import new_role

SECURED = """
create table parents(id int primary key); insert into parents values (1);
create table t(id int primary key, n int, code text, parent int references parents);
create unique index on t (lower(code));
insert into t values (1, 100, 'a', 1), (2, 200, 'b', 1), (3, 300, 'c', 1);
alter table t enable row level security, force row level security;
create policy nothing on t using (false)"""
PARTITIONED = """
create table fired(what text);
create function fire() returns trigger language plpgsql
as 'begin insert into public.fired values (tg_op); return null; end';
create table t(id int primary key, n int) partition by range (id);
create table t1 partition of t default; insert into t values (1, 100), (2, 200);
create trigger fire after update on t for each row execute function fire()"""
# As supautils does: the statement SET is allowed, and the function is not.
NO_SET_CONFIG = """
alter function pg_catalog.set_config rename to any_config;
create function pg_catalog.set_config(name text, value text, is_local boolean) returns text language plpgsql as $$
begin
    if name = 'session_replication_role' then raise insufficient_privilege; end if;
    return pg_catalog.any_config(name, value, is_local);
end $$"""


def previews(world, run):
    """While a transaction that has read and written the table is open."""
    with world.connect() as application, application.transaction(force_rollback=True):
        application.execute("update t set n = n + 1 where id = 3")
        reported = world.cli("report", run, "--output", world.folder / "report.html")
        assert reported.code == 0, reported.stderr
        return world.gmonk("reverse-plan", run)


def test_a_preview_reads_through_forced_row_security_without_locking_the_table(world):
    owner = new_role(world, "owner")
    world.start(f"grant create on schema public to {owner}; set role {owner}; {SECURED}")
    world.write("delete from t where id = 1", "agent")
    world.write("update t set code = 'x', n = 0 where id = 2", "agent")
    world.write("insert into t values (4, 0, 'A', 1)")
    assert previews(world, "agent").statuses == ["blocked", "ready"]
    world.write("delete from t where id = 4")
    with world.connect() as reader, reader.transaction():
        reader.execute("select from t")
        assert world.gmonk("reverse-run", "agent").statuses == ["ready", "ready"]
    assert world.snapshot() == world.initial


def test_a_runs_truncate_is_refused_where_the_rows_cannot_be_read(world):
    start_without_superuser(world, SECURED)
    with pytest.raises(psycopg.Error, match="t forces row security, and gmonk's owner would need BYPASSRLS"):
        world.write("truncate t", "agent")
    assert len(world.snapshot()["public.t"]) == 3


def test_a_preview_that_cannot_read_the_rows_goes_by_the_journal_and_says_what_it_cannot_tell(world):
    start_without_superuser(world, SECURED).write("update t set n = 0 where id = 1", "agent")
    world.write("update t set n = 0 where id = 2", "agent")
    world.write("update t set code = 'x' where id = 1", "agent")
    world.write("insert into parents values (2)", "agent")
    world.write("update t set n = 1 where id = 2")
    plan = previews(world, "agent")
    assert plan.statuses == ["ready", "drift", "blocked", "blocked"]
    assert plan.reasons.count("a preview cannot tell") == 2
    listed = world.gmonk("reverse-run", "agent", "--dry-run").json["writes"]
    assert [(write["key"], write["resulting"]) for write in listed] == [({"id": "1"}, {"n": "100"})]
    assert world.gmonk("reverse-run", "agent").statuses == ["ready", "drift", "ready", "ready"]
    assert world.query("select n, code from t order by id") == [(100, "a"), (1, "b"), (300, "c")]

    world.write("select gmonk.install_hooks()")
    world.write("alter table t add extra int", "migration")
    assert previews(world, "migration").statuses == world.gmonk("reverse-run", "migration").statuses == ["ready"]
    assert world.query("select relforcerowsecurity from pg_class where relname = 't'") == [(True,)]


def test_a_partitions_copy_of_an_always_trigger_does_not_fire(world):
    world.start(f"{PARTITIONED}; alter table t1 enable always trigger fire").write("update t set n = 0", "agent")
    assert world.gmonk("reverse-run", "agent").statuses == ["ready"]
    assert world.snapshot() == world.initial
    assert world.query("select tgenabled from pg_trigger where tgname = 'fire' and tgrelid = 't1'::regclass") == [
        ("A",)
    ]


def test_without_replica_mode_a_partitions_trigger_is_disabled_or_blocks_the_undo(world):
    start_without_superuser(world, PARTITIONED).write("update t set n = 0 where id = 1", "agent")
    world.write("delete from t where id = 2", "agent")
    cannot_disable = int(world.query("show server_version_num")[0][0]) < 150000
    for command in ("reverse-plan", "reverse-run"):
        answer = world.gmonk(command, "agent")
        assert answer.statuses == ["blocked" if cannot_disable else "ready", "ready"]
        assert ("would fire the trigger fire" in answer.reasons) == cannot_disable
    assert world.query("select count(*) from fired") == [(int(cannot_disable),)]


def test_replica_mode_is_used_where_only_the_statement_may_set_it(world):
    world.start(f"{PARTITIONED}; {NO_SET_CONFIG}")
    world.write("update t set n = 0", "agent")
    with world.connect() as application, application.transaction(force_rollback=True):
        application.execute("insert into t values (9, 9)")  # which disabling the trigger would have to wait for
        assert world.gmonk("reverse-run", "agent").statuses == ["ready"]
    assert world.snapshot() == world.initial


def test_a_parent_that_gmonk_may_not_lock_blocks_the_row_and_names_the_grant(world):
    start_without_superuser(world, "create table t(id int primary key, parent int); insert into t values (1, 1)")
    world.write("""create table parents(id int primary key); insert into parents values (1);
                   grant select on parents to public; alter table t add foreign key (parent) references parents""")
    world.write("delete from t", "agent")
    for command in ("reverse-plan", "reverse-run"):
        answer = world.gmonk(command, "agent")
        assert answer.statuses == ["blocked"]
    world.write(answer.reasons.rpartition(": ")[2].rstrip("."))
    assert world.gmonk("reverse-run", "agent").statuses == ["ready"]
    assert world.query("table t") == [(1, 1)]
