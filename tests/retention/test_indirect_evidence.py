"""Pruning keeps the later writes that are in an action's way although they are to none of its rows."""

import pytest

from tests.retention.stories import age, prune, reverse, statuses

TWO_PARTITIONS = """
create table item(id int primary key, code int not null) partition by range (id);
create table old_item partition of item for values from (0) to (100);
create table new_item partition of item for values from (100) to (200)"""
SWAP_BOUNDS = """
alter table item detach partition new_item; alter table item detach partition old_item;
alter table item attach partition new_item default"""


def test_an_insert_into_a_sibling_partition_is_evidence(world):
    world.start("""
        create table item(id int primary key, n int) partition by range (id);
        create table old_item partition of item for values from (0) to (100);
        create table new_item partition of item for values from (100) to (200)""")
    world.write("insert into item values (1, 0)", "r1")
    world.write("""
        alter table item detach partition new_item;
        delete from old_item;
        alter table item detach partition old_item; alter table item attach partition new_item default;
        alter table item attach partition old_item for values from (-100) to (0)""")
    world.write("insert into new_item select generate_series(1, 20), 0")
    before = statuses(world, "r1")
    assert before != {"r1": "ready"}
    age(world, days=2)
    for pruned in 19, 0:  # the second time, what is left of the packs has become indexed rows
        changes = prune(world).changes
        assert (statuses(world, "r1"), changes) == (before, pruned)


def test_writes_that_used_a_redefinition_are_evidence(world):
    world.start("""
        create table priced(id int primary key, n int); insert into priced values (1, 0);
        create table viewed(id int primary key, n int); insert into viewed values (1, 0);
        create table nested(id int primary key, n int); insert into nested values (1, 0);
        create table fired(id int primary key, n int);
        create table defaulted(id int primary key, n int default 1);
        create table other(id int primary key);
        create function price() returns int language sql as 'select 1';
        create function fee() returns int language sql as 'select 1';
        create function charge() returns void language plpgsql as 'begin update nested set n = fee(); end';
        create view rate as select 1 as n;
        create function fill() returns trigger language plpgsql as 'begin new.n = 1; return new; end';
        create trigger fill before insert on fired for each row execute function fill()""")
    redefinitions = {
        "function": "create or replace function price() returns int language sql as 'select 2'",
        "nested": "create or replace function fee() returns int language sql as 'select 2'",
        "view": "create or replace view rate as select 2 as n",
        "trigger": "create or replace function fill() returns trigger language plpgsql"
        " as 'begin new.n = 2; return new; end'",
        "default": "alter table defaulted alter n set default 2",
    }
    for run, definition in redefinitions.items():
        world.write(definition, run)
    world.write("update priced set n = price()")
    world.write("select charge()")
    world.write("update viewed set n = (select n from rate)")
    world.write("insert into fired values (1)")
    world.write("insert into defaulted values (1)")
    world.write("insert into other values (1)")
    drifted = dict.fromkeys(redefinitions, "drift")
    assert statuses(world, *redefinitions) == drifted
    age(world, days=2)
    changes = prune(world).changes
    assert (statuses(world, *redefinitions), changes) == (drifted, 1)


def test_an_insert_whose_default_calls_a_replaced_function_is_in_the_way_and_is_evidence(world):
    world.start("""create function f() returns int language sql as 'select 1';
                   create table a(id int primary key, n int default f())""")
    world.write("create or replace function f() returns int language sql as 'select 2'", "r1")
    assert statuses(world, "r1") == {"r1": "ready"}
    world.write("insert into a values (1)")
    age(world, days=2)
    prune(world)
    assert statuses(world, "r1") == {"r1": "drift"}


@pytest.mark.parametrize("removal", ["prune", "erase"])
def test_a_move_to_a_sibling_stays_in_the_way_after_the_key_is_redefined(world, removal):
    world.start(f"{TWO_PARTITIONS}; insert into item values (1, 6)")
    world.write("update item set code = 7", "r1")
    world.write("alter table item drop constraint item_pkey, add primary key (id, code)")
    world.write(f"{SWAP_BOUNDS}; delete from old_item; insert into new_item values (1, 7)")
    if removal == "erase":
        assert world.gmonk("erase", "new_item", "--key", "id=1", "--key", "code=7").json["blocked_runs"] == ["r1"]
    else:
        age(world, days=2)
        prune(world)
    assert [verdict.status for verdict in reverse(world, "r1", force=True).verdicts] == ["blocked"]


def test_erasing_a_siblings_insert_blocks_an_action_whose_row_took_that_key_later(world):
    world.start(TWO_PARTITIONS)
    world.write("insert into item values (1, 7)", "r1")
    world.write(f"{SWAP_BOUNDS}; insert into new_item values (2, 7)")
    world.write("update old_item set id = 2; delete from old_item")
    assert world.gmonk("erase", "new_item", "--key", "id=2").json["blocked_runs"] == ["r1"]


def test_writes_that_break_a_constraint_which_would_return_are_still_seen(world):
    world.start("""
        create table checked(n int constraint small check (n < 9));
        create table loose(n int); alter table loose add constraint small check (n < 9) not valid;
        create table parent(id int primary key); insert into parent values (1), (2);
        create table child(id int references parent); insert into child values (1);
        create table owner(id int primary key); insert into owner values (1);
        create table pet(id int); alter table pet add foreign key (id) references owner not valid;
        insert into pet values (1);
        create table tag(id int); alter table tag add constraint owned foreign key (id) references owner not valid""")
    deeds = {
        "checked": ("alter table checked drop constraint small", "insert into checked select generate_series(1, 9)"),
        "loose": ("alter table loose drop constraint small", "insert into loose values (9), (1)"),
        "child": ("truncate child", "delete from parent"),
        "pet": ("truncate pet", "insert into owner values (2), (3); delete from owner"),
        "tag": ("alter table tag drop constraint owned", "insert into tag values (7), (null)"),
    }
    for run, (own, later) in deeds.items():
        world.write(own, run)
        world.write(later)
    blocked = dict.fromkeys(deeds, "blocked")
    assert statuses(world, *deeds) == blocked
    age(world, days=2)
    changes = prune(world).changes
    assert (statuses(world, *deeds), changes) == (blocked, 9)


def test_a_write_that_is_adopted_after_its_row_was_erased_from_a_sibling_is_blocked(world):
    world.start(TWO_PARTITIONS)
    world.write("insert into item values (1, 7)")
    world.write("insert into item values (2, 7)")
    world.write(f"{SWAP_BOUNDS}; delete from old_item where id = 1; insert into new_item values (1, 7)")
    world.gmonk("erase", "new_item", "--key", "id=1")
    world.gmonk("adopt", "late", "--table", "old_item")
    assert [world.gmonk("reverse-plan", "late", "--seq", seq).statuses for seq in (1, 2)] == [["blocked"], ["ready"]]


def test_an_adopted_delete_does_not_come_back_under_a_parent_that_took_the_key_and_was_erased(world):
    world.start("""
        create table owner(name text primary key); insert into owner values ('reused'), ('kept');
        create table pet(id int primary key, owner text references owner);
        insert into pet values (1, 'reused'), (2, 'kept')""")
    world.write("delete from pet where id = 1")
    world.write("delete from pet where id = 2")
    world.write("delete from owner where name = 'reused'")
    world.write("insert into owner values ('reused')")
    world.gmonk("erase", "owner", "--key", "name=reused")
    world.gmonk("adopt", "late", "--table", "pet")
    assert statuses(world, "late") == {"late": "blocked ready"}
