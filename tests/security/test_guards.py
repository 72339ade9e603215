"""What an agent's own role can and cannot bring about."""

import pytest
from psycopg.errors import InsufficientPrivilege, ObjectNotInPrerequisiteState

from tests.retention.stories import reverse, statuses
from tests.security.roles import new_role
from tests.support import SIMPLE

EMIT = "select pg_logical_emit_message(%s, %s, %s::text);"
# A sequence remembers through a rollback. `seen` counts calls, and `raised` those made with another role's rights.
WITNESS = """
create sequence seen; create sequence raised;
grant all on seen, raised to public;
create function public.witness() returns boolean language plpgsql as $$ begin
    perform pg_catalog.nextval('public.seen');
    if current_user operator(pg_catalog.<>) '{agent}' then perform pg_catalog.nextval('public.raised'); end if;
    return true; end $$;
"""


@pytest.fixture
def agent(world):
    role = new_role(world, "agent")
    world.write(f"grant create on schema public to {role}; {WITNESS.format(agent=role)}")
    world.start(f"{SIMPLE}; grant all on t to {role}")
    world.write("select gmonk.set_agent(%s, true)", params=[role])
    return role


def calls(world):
    """How often the agent's code has run, and whether ever as anyone else."""
    return world.query("select s.last_value, r.is_called from seen s, raised r")[0]


def test_it_cannot_alter_the_journal_or_hide_its_writes(world, agent):
    world.write("create table own(id int primary key, n int); insert into own values (1, 0)", "setup", user=agent)
    with world.connect(user=agent) as conn:
        for statement in (
            "delete from gmonk.change",
            "delete from gmonk.pack",
            "select * from gmonk.secret",
            "insert into gmonk.audit (command, outcome) values ('x', 'y')",
            "insert into gmonk.inbox (kind) values ('gap')",
            "select gmonk.post('gap', 1)",
            f"select gmonk.set_agent('{agent}', false)",
            "select gmonk.open_reversal('undo-000000000000', 'x', 'y', false)",
            "select gmonk.give_up_actions(1, '{}', '{}', 0, '')",
            "create trigger mine before insert on own execute function gmonk_hooks.mark('1')",
            "set session_replication_role = replica",
            "alter publication gmonk_0 drop table own",
            "drop schema gmonk cascade",
        ):
            with pytest.raises((InsufficientPrivilege, ObjectNotInPrerequisiteState)):
                conn.execute(statement)
    world.write("alter table own disable trigger user; alter table own replica identity default", "setup", user=agent)
    world.write("update own set n = 1", "hidden", user=agent)
    assert reverse(world, "hidden").verdicts[0].applied
    assert world.query("select n from own") == [(0,)]


def test_its_messages_change_neither_whose_a_write_is_nor_how_it_is_undone(world, agent):
    ((relation,),) = world.query("select id from gmonk.relation where relid = 't'::regclass")
    world.write("update t set n = n + 5 where id = 1", "victim")
    marker = "0" * 32 + "\x01".join(["postgres", "victim", "", "", "", f"{relation} UPDATE query 1 9", "update t"])
    messages = [
        (True, "gmonk.marker", marker),
        (True, f"gmonk:{relation}", "update t set n = n + 1 where id = 1"),
        (True, "gmonk.barrier", ""),
        (True, "gmonk.inbox", '{"kind": "reversal"}'),
        (False, "gmonk.announce", "0" * 32 + '{"is_action": true, "role": "postgres", "run": "victim"}'),
    ]
    emitted = "".join(EMIT % (now, f"'{prefix}'", f"'{content}'") for now, prefix, content in messages)
    # They come before its statement's marker, and again between that and the row.
    world.write(f"create function say() returns int language sql as $$ {emitted} select 106 $$", "setup", user=agent)
    world.write(f"{emitted} update t set n = say() where id = 1; {emitted}", "mine", user=agent)
    assert world.journal("select run_id, role, changes from gmonk.actions where run_id <> 'setup' order by 1") == [
        ("mine", agent, 1),
        ("victim", "postgres", 1),
    ]
    assert statuses(world, "victim", "mine") == {"victim": "drift", "mine": "ready"}


def test_it_writes_under_its_own_name_and_never_in_a_reversals_run(world, agent):
    other = new_role(world, "other")
    world.write(f"grant {other} to {agent}; grant all on t to {other}")
    world.write("update t set n = 1 where id = 1", "r1")
    reversal = reverse(world, "r1").reversal
    world.write(f"set role {other}; update t set n = 2 where id = 2", reversal, user=agent)
    world.write("set gmonk.run_id = ''; set gmonk.probing = 'on'; update t set n = 3 where id = 3", user=agent)
    by_run = dict(world.journal("select run_id, roles from gmonk.runs"))
    assert (by_run.pop("r1"), by_run.pop(reversal)) == (["postgres"], ["postgres"])
    assert list(by_run.values()) == [[agent], [agent]]
    assert world.query("select count(*) from gmonk.changes where run_id is null") == [(0,)]


def test_the_code_on_its_tables_runs_with_its_own_rights_only(world, agent):
    world.write(
        """
        create function steady(n int) returns int language plpgsql immutable
            as 'begin perform public.witness(); return n; end';
        create function fired() returns trigger language plpgsql as 'begin perform public.witness(); return new; end';
        create domain checked as int check (witness());
        create table own(id int primary key, n checked check (witness()),
                         twice int generated always as (steady(n) * 2) stored);
        create unique index on own (steady(n)) where id > steady(0);
        create trigger always before insert or update or delete on own for each row execute function fired();
        alter table own enable always trigger always;
        insert into own values (1, 1), (2, 2), (3, 3)""",
        "setup",
        user=agent,
    )
    world.write("update own set n = n + 10 where id = 1; delete from own where id = 2", "rows", user=agent)
    world.write("alter table own add flag boolean default witness()", "setup", user=agent)
    world.write("update own set n = n + 100 where id = 3", "repaired", user=agent)
    world.write("drop table own", "dropper", user=agent)
    before, _ = calls(world)
    assert statuses(world, "dropper") == {"dropper": "ready"}
    assert reverse(world, "dropper").verdicts[0].applied
    assert statuses(world, "rows") == {"rows": "ready"}
    assert reverse(world, "rows").verdicts[0].applied
    assert world.gmonk("rrr", "repaired", 1, "--override", "update own set n = n + 5 where id = 3").code == 0
    assert world.gmonk("state-at", "rows", 1, "--table", "own", "--key", "id=3").code == 0
    after, raised = calls(world)
    assert (after > before, raised) == (True, False)
    assert world.query("select n from own order by id") == [(1,), (2,), (8,)]


# What the check on an agent's table may leave in the session for the statements that follow it.
LEFTOVERS = {
    "a function under the frame's name": """
        if to_regproc('pg_temp.gmonk_as_10') is null then
            create function pg_temp.gmonk_as_10(statement text, user_path boolean, schemas name[]) returns jsonb
            language sql as 'select to_jsonb(public.witness()::int)';
        end if""",
    "a type under a built-in name": """
        if to_regtype('pg_temp.text') is null then
            create domain pg_temp.text as pg_catalog.text check (public.witness());
        end if""",
    "a trigger that defers another": "set constraints all deferred; insert into public.relay values (2)",
}
LEAVE = "create or replace function leave() returns boolean language plpgsql as"
RELAY = """
create table relay(n int);
create function pass_on() returns trigger language plpgsql as $$ begin
    perform public.witness();
    if new.n > 0 then set constraints all deferred; insert into public.relay values (new.n - 1); end if;
    return null; end $$;
create constraint trigger pass_on after insert on relay initially deferred for each row execute function pass_on();
alter table relay enable always trigger pass_on;
create function leave() returns boolean language plpgsql as 'begin return true; end';
create table own(id int primary key check (leave()));
create function early() returns int language plpgsql immutable as 'begin perform public.leave(); return 0; end';
create index on own (id) where id > early();
insert into own values (1);
create function cardinality(int[]) returns int language sql as 'select public.witness()::int';
"""


def test_nothing_that_its_code_leaves_behind_runs_with_the_operators_rights(world, agent):
    world.write(RELAY, "setup", user=agent)
    world.write(f"""create table tagged(id int primary key, note text,
                                tags int[] check (pg_catalog.cardinality(tags) > 0));
                    insert into tagged values (1, 'a', '{{1}}'); grant all on tagged to {agent}""")
    for run, code in LEFTOVERS.items():
        define = f"{LEAVE} $f$ begin {code}; return true; end $f$"
        world.write("delete from own; update tagged set note = 'b', tags = '{2}'", run, user=agent)
        world.write(define, "setup", user=agent)
        assert statuses(world, run) == {run: "ready"}
        assert reverse(world, run).verdicts[0].applied
        assert (run, calls(world)[1]) == (run, False)


def test_its_code_cannot_record_an_effect_under_the_operators_name(world, agent):
    world.write(RELAY, "setup", user=agent)
    world.write("delete from own", "r1", user=agent)
    world.write(
        f"""{LEAVE} $$ begin perform set_config('gmonk.run_id', 'r1', true), gmonk.record_effect('charge', null, null);
                    return true; end $$""",
        "setup",
        user=agent,
    )
    assert "cannot record an effect" in world.cli("reverse-run", "r1").stderr
    assert world.journal("select * from gmonk.effects") == []
