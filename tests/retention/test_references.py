"""Pruning keeps what tells a reference's parent from another row, and what tells how a kept write was made."""

from tests.retention.stories import age, count, holders, prune, statuses

SETUP = """
create table account(id int primary key, name text unique, n int);
create table token(id int primary key, name text references account (name));
create table badge(id int primary key, name text references account (name));
insert into account values (1, 'ann', 0), (2, 'bob', 0);
insert into token values (1, 'ann'), (2, 'bob');
"""


def test_a_stranger_who_took_the_key_is_evidence(world):
    world.start(SETUP)
    world.write("delete from token where id = 1", "ann")
    world.write("delete from token where id = 2", "bob")
    world.write("update account set n = 1; insert into account values (3, 'cat', 0)")
    world.write("delete from account where id = 2; insert into account values (4, 'bob', 0)")
    age(world, days=2)
    assert prune(world).changes == 4
    assert statuses(world, "ann", "bob") == {"ann": "ready", "bob": "blocked"}
    assert world.gmonk("erase", "account", "--key", "id=4").json["blocked_runs"] == ["bob"]


def test_rows_in_a_saved_copy_keep_every_row_that_took_a_key(world):
    world.start(SETUP)
    for run, statement, id in ("dropper", "drop table badge", 3), ("truncater", "truncate token", 4):
        world.write(statement, run)
        world.write(f"update account set n = 1 where id = 1; insert into account values ({id}, 'n{id}', 0)")
    age(world, days=2)
    assert (prune(world).changes, count(world, "changes")) == (1, 3)  # the last update stays too, for a preview
    needed = "select count(*) from gmonk.key_takers(array(select id from gmonk.action)) where key = '4'"
    assert world.query(needed) == [(2,)]


def test_definitions_are_kept_from_the_one_in_force_for_the_oldest_action(world):
    world.start()
    define = "create or replace function f() returns text language sql as $$ select '{}' $$"
    for step in "replaced-early", "in-force", None, "replaced-later", "present":
        world.write(define.format(step) if step else "update t set n = 5 where id = 1", None if step else "r1")
        world.write("select gmonk.record_definitions(); update t set n = n + 1 where id = 2")
        world.journal("select")
    age(world, days=2)
    prune(world)
    held = [word for word in ("replaced-early", "in-force", "replaced-later", "present") if holders(world, word)]
    assert held == ["in-force", "replaced-later", "present"]


def test_the_last_write_that_a_trigger_let_pass_is_evidence(world):
    world.start("""
        create table seat(id int primary key); insert into seat values (1);
        create table booking(id int primary key);
        create function has_room() returns trigger language plpgsql as
            $$ begin if (select count(*) from seat) < 2 then raise 'full'; end if; return new; end $$;
        create trigger has_room before insert on booking for each row execute function has_room()""")
    world.write("insert into seat values (2)", "r1")
    world.write("insert into booking select generate_series(1, 20)")
    world.write("drop trigger has_room on booking")
    world.write("insert into booking select generate_series(21, 40)")
    assert statuses(world, "r1") == {"r1": "drift"}
    age(world, days=2)
    for pruned in 38, 0:  # the second time, what is left of the packs has become indexed rows
        assert (prune(world).changes, statuses(world, "r1")) == (pruned, {"r1": "drift"})
