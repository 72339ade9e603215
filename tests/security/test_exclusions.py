from dataclasses import replace

from gmonk.database import connect
from gmonk.install.installer import install
from gmonk.settings import Exclude, SchemaChanges, Settings
from tests.retention.stories import holders, reverse, statuses

SETUP = """
create table people(id int primary key, name text, ssn text, shout text generated always as (ssn || '!') stored);
insert into people values (1, 'a', 'ssn-old-1'), (2, 'b', 'ssn-old-2'), (3, 'c', 'ssn-old-3'), (4, 'd', 'ssn-old-4');
create table vault_cards(id int primary key, pan text);
create view wallet as select * from vault_cards;
create function keep(pan text) returns void language plpgsql as 'begin insert into vault_cards values (9, pan); end';
create table parts(id int primary key, ssn text) partition by range (id);
create table part_1 partition of parts for values from (0) to (10);
create table plain(id int primary key, n int);
insert into plain values (1, 0);
create table vault_homes(n int, ssn text, primary key (n, ssn));
insert into vault_homes values (1, 'ssn-home'), (2, 'ssn-home');
create table stays(id int primary key, n int, ssn text, foreign key (n, ssn) references vault_homes);
insert into stays values (1, 1, 'ssn-home');
"""
SETTINGS = Settings(
    exclude=Exclude(tables=["public.vault_*"], columns=["public.people.ssn", "public.parts.ssn", "public.stays.ssn"]),
    schema_changes=SchemaChanges(allow_unsaved_roles=["*"]),
)
RUNS = {
    "insert": ("insert into people values (5, 'e', 'ssn-inserted')", "ready"),
    "other column": ("update people set name = 'x' where ssn = 'ssn-old-1'", "ready"),
    "update": ("update people set ssn = 'ssn-updated' where id = 2 -- was ssn-old-2", "blocked"),
    "delete": ("delete from people where id = 3", "blocked"),
    "nested": ("do $$ begin update people set ssn = 'ssn-nested' where id = 4; end $$", "blocked"),
    "partition": ("insert into part_1 values (1, 'ssn-partition')", "ready"),
    "table": ("insert into vault_cards values (1, 'ssn-card')", "blocked"),
    "view": ("update plain set n = n + 1; insert into wallet values (2, 'ssn-view')", "blocked"),
    "function": ("update plain set n = n + 1; select keep('ssn-function')", "blocked"),
    "read": ("update plain set n = n + (select 1 + count(*) from people where ssn = 'ssn-read')", "ready"),
    "truncate": ("truncate vault_cards; insert into vault_cards values (3, 'ssn-truncate')", "blocked"),
    "retype": ("alter table parts alter ssn type varchar(30) using replace(ssn, 'ssn-partition', 'x')", "blocked"),
    "drop": ("drop table parts", "blocked"),
}


def test_excluded_values_reach_no_part_of_the_journal_and_undos_that_need_them_are_blocked(world):
    world.start(SETUP, SETTINGS)
    for run, (statement, status) in RUNS.items():
        world.write(statement, run)
        assert statuses(world, run) == {run: status}
        if status == "blocked":
            assert not reverse(world, run, force=True).verdicts[0].applied
    world.write("update stays set n = 2", "moved")
    world.write("delete from vault_homes where n = 1")
    assert "is gone" in reverse(world, "moved").verdicts[0].reason
    world.write("update people set name = 'y', ssn = 'ssn-untagged' where id in (1, 5)")
    world.write("update plain set n = n + 1; insert into wallet values (4, 'ssn-untagged-view')")
    assert statuses(world, "insert") == {"insert": "drift"}
    assert reverse(world, "insert", force=True).verdicts[0].applied
    assert reverse(world, "other column", force=True).verdicts[0].applied
    assert world.query("select name, ssn from people where id in (1, 5)") == [("a", "ssn-untagged")]

    world.write("update people set name = 'z' where id = 4", "repaired")
    world.cli("rrr", "repaired", 1, "--override", "update people set name = 'w' where ssn = 'ssn-nested'::int::text")
    repaired = world.gmonk("rrr", "repaired", 1, "--override", "update people set name = 'w' where ssn = 'ssn-nested'")
    assert repaired.code == 0
    world.write("alter table people rename ssn to tax_id; alter table people rename to persons")
    with connect(world.dsn) as conn:
        install(conn, Settings(exclude=replace(SETTINGS.exclude, tables=["public.vault_*", "public.more"])), patience=5)
    world.write("update persons set tax_id = 'ssn-renamed'", "renamed")
    assert holders(world, "ssn-") == set()
    assert "ssn-" not in (world.folder / "daemon.log").read_text()
