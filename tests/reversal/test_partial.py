"""What stays with what: by default, with --partial and with --atomic."""

import pytest

from gmonk.reversal import segment

USERS = """
create table users(id int primary key, email text unique); insert into users values (1, 'a'), (2, 'b'), (3, 'c');
create table posts(id int primary key, author int references users on delete cascade);
create table likes(post int primary key references posts on delete cascade);
insert into posts values (1, 1), (2, 2); insert into likes values (1), (2)"""


def test_all_rows_come_back_but_one_that_cannot_and_its_descendants(story):
    s = story(USERS).agent("delete from users").other("insert into users values (9, 'b')")
    assert s.undo() == "blocked" and not s.plan.reversal
    assert s.undo(partial=True) == "blocked" and s.plan.left and s.plan.verdicts[0].conflicts == 3
    s.is_as_if(replacing={1: "delete from users where id = 2"})
    assert s.other("delete from users where id = 9").undo() == "ready"
    assert s.rows("select count(*) from likes") == [(2,)]


def test_a_table_that_is_gone_does_not_hold_back_the_others(story):
    s = story(USERS).agent("delete from likes; update users set email = email || '!'").other("drop table likes")
    assert s.undo() == "blocked" and not s.plan.reversal
    assert s.undo(partial=True) == "blocked" and s.plan.left
    s.is_as_if(1)


def test_later_actions_stay_while_a_schema_change_stays(story):
    s = story(USERS).agent("update users set email = 'x' where id = 3").agent("alter table users add ref text")
    s.agent("insert into posts values (3, 1)").other("update users set ref = 'theirs' where id = 1")
    assert s.undo() == "ready drift drift" and "built on the schema change of action 2" in s.reasons
    s.is_as_if(1)
    assert s.undo(partial=True) == "noop drift ready"
    s.is_as_if(1, 3)


def test_atomic_undoes_nothing_if_anything_would_be_left(story):
    s = story().agent("update t set note = 'x' where id = 1").agent("update t set note = 'x' where id = 2")
    s.other("update t set note = 'theirs' where id = 1")
    assert s.undo(whole=True) == "drift ready" and s.plan.refused
    s.is_as_if()


@pytest.mark.parametrize(
    ("damage", "later", "left"),
    [
        ("delete from c", "insert into c values (0, null, 100)", 201),
        ("insert into c select -id, -prev, -place from c", "insert into c values (0, -100, 0)", 100),
        (
            "update c set place = place + 1000; update c set place = place - 999",
            "insert into c values (0, null, 1)",
            300,
        ),
    ],
)
def test_a_long_chain_of_rows_stays_away_without_a_round_for_each(story, monkeypatch, damage, later, left):
    s = story("""create table c(id int primary key, prev int references c, place int unique);
                 insert into c select g, nullif(g - 1, 0), g from generate_series(1, 300) g""")
    rounds, check = [], segment.violations
    monkeypatch.setattr(segment, "violations", lambda *args: rounds.append(1) or check(*args))
    assert s.agent(damage).other(later).undo(partial=True) == "blocked"
    assert s.plan.verdicts[0].conflicts == left and len(rounds) < 50
