"""Two actions that are both too large for one page. Their pages are in no order that would bring a pair together."""

import pytest

from gmonk.database import connect
from gmonk.graph import copies_of, loading, paging, untagged
from gmonk.journal import actions
from gmonk.journal.reader import open_journal
from tests.graph.stories import edges, graph, play

ROWS = "from generate_series(1, 100) g"
SETUP = f"""
create table parent(id int primary key); create table child(id int primary key, parent int references parent);
create table person(id int primary key, email text); create unique index on person (lower(email));
create table price(id int primary key, n int, m int, kind int); create table quote(id int primary key, n int);
insert into parent values (0); insert into person select g, 'U' || g {ROWS};
insert into price select g, 0, 0, g {ROWS}; insert into quote select g + 99, 0 {ROWS}"""
PARENTS, FREE, REPRICE = f"insert into parent select g {ROWS}", "delete from person", "update price set n = 1"
TAKE = f"insert into person select -g, case g when 70 then 'u31' else 'v' || g end {ROWS}"
STORIES = [
    ([PARENTS, f"insert into child select g, 0 {ROWS}"], []),
    ([PARENTS, f"insert into child select g, (g = 70)::int * 31 {ROWS}"], ["1>2 foreign-key"]),
    ([FREE, f"insert into person select -g, 'v' || g {ROWS}"], []),
    ([FREE, TAKE], ["1>2 unique"]),
    ([REPRICE, "update quote set n = (select max(m) + 1 from price)"], []),
    ([REPRICE, "update quote set n = (select n from price where id = 31)"], ["1>2 read"]),
    ([REPRICE, "update quote q set n = (select n from price p where p.id = q.id)"], ["1>2 read"]),
    (  # it reads the row under a value that it has itself just given it
        [REPRICE, "update price set kind = kind + 1000; update quote set n = (select n from price where kind = 1031)"],
        ["1>2 read"],
    ),
]


@pytest.fixture
def most_loaded(monkeypatch):
    """Gives the sizes of the histories that the sweeps have held."""
    sizes, sort = [], loading.Loader._sort

    def sorting(loader, relation, known):
        sizes.append(len(loader._histories[relation].keys))
        sort(loader, relation, known)

    monkeypatch.setattr(loading.Loader, "_sort", sorting)
    monkeypatch.setattr(paging, "PAGE", 20_000)
    return sizes


def test_a_dependency_across_rows_is_found_with_neither_action_loaded_whole(world, most_loaded):
    world.start(SETUP)
    for n, (steps, expected) in enumerate(STORIES):
        world.write(f"drop schema public cascade; create schema public; {SETUP}")
        play(world, f"r{n}", steps)
        assert edges(graph(world, f"r{n}", 1)) == expected, steps
        with connect(world.dsn) as conn:
            copies = copies_of(open_journal(conn), actions.of_run(conn, f"r{n}")[:1])
        assert len(copies) == (expected == ["1>2 read"]), steps
    assert max(most_loaded) <= 60


def test_untagged_writes_are_not_read_again_for_each_page(world, most_loaded, monkeypatch):
    passes, pages_of = [], untagged.pages_of
    monkeypatch.setattr(untagged, "pages_of", lambda *args: passes.append(1) or pages_of(*args))
    play(world.start(SETUP), "r", [FREE, "!" + TAKE])
    assert [write.reason.row for write in graph(world, "r", 1).in_the_way] == [["-70"]]
    assert len(passes) == 2
