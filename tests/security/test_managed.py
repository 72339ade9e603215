"""A managed service: the installer may create roles and replicate, and is a member of the tables' owners."""

import pytest

from tests.security.roles import become, new_role

SETUP = """
set role {shop};
create table customers(id int generated always as identity primary key, email text unique,
                       boss int references customers);
create table orders(id int primary key, customer int references customers on delete cascade, n int);
create table lines(id int primary key, "order" int references orders on delete cascade on update cascade);
create table notes(id int primary key, "order" int references orders on delete set null on update cascade);
create table hens(id int primary key, egg int);
create table eggs(id int primary key, hen int not null references hens on delete restrict);
alter table hens add foreign key (egg) references eggs;
create table fired(what text);
create function fire() returns trigger language plpgsql as 'begin insert into fired values (tg_op); return null; end';
create trigger fire after insert or update or delete on orders for each row execute function fire();
create trigger fire after delete or update on notes execute function fire();
insert into customers (email) values ('a'), ('b'), ('c');
update customers set boss = 1 where id > 1;
insert into orders values (1, 2, 10), (2, 2, 20), (3, 3, 30);
insert into lines values (1, 1), (2, 1), (3, 3);
insert into notes values (1, 1);
grant references on customers, orders to {billing};
set role {billing};
create table invoices(id int primary key, customer int references customers on delete cascade,
                      "order" int references orders on update cascade);
insert into invoices values (1, 2, null), (2, 3, null);
"""
RUNS = {
    "a cascade through two owners": "delete from customers where id = 2",
    "parents and children": "insert into customers (email) values ('d'); insert into orders values (4, 4, 1);"
    'insert into lines values (4, 4); insert into invoices values (3, 4, 4); update lines set "order" = 4 where id = 3',
    "a key that cascades": "update orders set id = 11 where id = 1",
    "a truncate": "truncate customers cascade",
    "a cycle": "with hen as (insert into hens values (1, 1)) insert into eggs values (1, 1)",
    "a unique value handed on": "delete from customers where id = 3; insert into customers (email) values ('c')",
    "children moved off a parent": 'insert into orders values (5, 3, 0); update lines set "order" = 5;'
    "delete from orders where id = 1",
}


@pytest.fixture
def managed(world):
    shop, billing = new_role(world, "shop"), new_role(world, "billing")
    admin = new_role(world, "admin", f"createrole replication in role {shop}, {billing}")
    ((database,),) = world.query("select current_database()")
    world.write(f"grant create on database {database} to {admin}; grant create on schema public to {shop}, {billing}")
    world.write(SETUP.format(shop=shop, billing=billing))
    become(world, admin)
    assert world.gmonk("install").json["follows_ddl"] is False
    world.start_daemon()
    world.shop = shop
    return world


def test_undos_hold_foreign_keys_and_fire_nothing_with_no_replica_mode(managed):
    initial = managed.snapshot()
    for run, statement in RUNS.items():
        managed.write(statement, run)
        after = managed.snapshot()
        undone = managed.gmonk("reverse-run", run)
        assert (run, undone.statuses, managed.snapshot()) == (run, ["ready"], initial)
        if run in ("a cascade through two owners", "a cycle", "a truncate"):
            redone = managed.gmonk("reverse-run", undone.json["reversal"])
            assert managed.snapshot() == after
            managed.gmonk("reverse-run", redone.json["reversal"])
    managed.write("select gmonk.install_hooks()")  # some providers allow event triggers
    managed.write(f"set role {managed.shop}; alter table orders drop n; drop table lines", "ddl")
    assert (managed.gmonk("reverse-run", "ddl").statuses, managed.snapshot()) == (["ready"], initial)
    assert managed.query("select tgenabled from pg_trigger where tgname = 'fire'") == [("O",)] * 2


def test_what_such_a_role_cannot_do_is_said_and_changes_nothing(managed):
    managed.write("insert into orders values (4, 3, 1)", "parent")
    managed.write("insert into lines values (9, 4)")
    assert managed.gmonk("reverse-run", "parent", "--force").statuses == ["blocked"]

    managed.write("truncate notes, lines, invoices, orders", "truncater")
    restored = managed.gmonk("reverse-run", "truncater").json["reversal"]
    managed.write("insert into lines values (10, 1)")
    before = managed.snapshot()
    assert (managed.gmonk("reverse-run", restored, "--force").statuses, managed.snapshot()) == (["blocked"], before)

    # Neither owner's statement can go first: the parent's would cascade, and the child's would point at nothing.
    managed.write('update invoices set "order" = 3')
    managed.write("update orders set id = 33 where id = 3", "rekeyed")
    before = managed.snapshot()
    refused = managed.cli("reverse-run", "rekeyed")
    assert (refused.code, managed.snapshot()) == (1, before)
    assert "GRANT SET ON PARAMETER session_replication_role" in refused.stderr

    managed.write(f"set role {managed.shop}; create table later(id int primary key)")
    managed.write("create table not_theirs(id int primary key)")
    found = {finding["code"]: finding for finding in managed.gmonk("doctor").json["findings"]}
    assert {"no-event-triggers", "no-replication-role", "uncovered"} <= found.keys()
    assert list(managed.gmonk("install").json["uncovered"]) == ["public.not_theirs"]
    managed.write("insert into later values (1)", "new")
    assert managed.gmonk("reverse-run", "new").applied == ["new:1"]
    assert managed.gmonk("prune").code == 0
    managed.kill_daemon()
    assert managed.gmonk("uninstall").json == {"removed": True}


def test_the_preview_knows_that_a_truncated_tables_parent_cannot_be_locked(managed):
    managed.write("select gmonk.install_hooks()")
    managed.write(
        f"""create table parent(id int primary key); insert into parent values (1); grant select on parent to public;
        grant references on parent to {managed.shop}; set role {managed.shop};
        create table child(id int primary key references parent); insert into child values (1)"""
    )
    managed.write("truncate child", "r1")
    for command in ("reverse-plan", "reverse-run"):
        answer = managed.gmonk(command, "r1")
        assert answer.statuses == ["blocked"] and "needs a lock on public.parent" in answer.reasons
