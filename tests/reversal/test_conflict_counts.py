"""Every conflict is counted once, by table, column and kind, and listed with its values."""

USERS = """
create table users(id int primary key, email text unique, bio text);
insert into users select g, 'u' || g, 'b' from generate_series(1, 12) g"""


def counted(s, **flags):
    """The groups and the entries, on which the undo and the dry run must agree."""
    s.undo(lists_conflicts=True, **flags)
    assert s.plan.conflict_counts == s.dry_run.conflict_counts
    for verdict in s.plan.verdicts:
        assert verdict.conflicts == len([*verdict.conflict_entries]) == sum(verdict.conflict_counts.values())
    return {(group.column, group.kind.value): count for group, count in s.plan.conflict_counts}


def test_each_row_that_breaks_a_constraint_counts(story):
    s = story(USERS).agent("delete from users").other("insert into users values (21, 'u1'), (22, 'u2'), (23, 'u3')")
    assert counted(s) == {("email", "constraint"): 3} and "2 more conflicts" in s.reasons
    listed = {(e.key["id"], e.before, e.after, e.live) for e in s.plan.verdicts[0].conflict_entries}
    assert listed == {(str(n), f"u{n}", None, None) for n in (1, 2, 3)}
    assert s.plan.verdicts[0].rows == 12

    assert counted(s, partial=True) == {("email", "constraint"): 3}
    assert counted(s.other("delete from users where id = 21")) == {("email", "constraint"): 2}
    assert s.plan.verdicts[0].rows == 3


def test_drift_does_not_hide_the_constraints_behind_it(story):
    s = story(USERS).agent("delete from users").other("insert into users values (1, 'x'), (22, 'u2'), (23, 'u3')")
    assert counted(s) == {(None, "changed"): 1, ("email", "constraint"): 2}
    assert "Only --force" not in s.reasons
    s.is_as_if()


def test_drift_in_one_table_does_not_hide_a_constraint_in_another(story):
    s = story(USERS + "; create table t(id int primary key, n int); insert into t values (1, 1)")
    s.agent("update t set n = 2; delete from users").other("update t set n = 3; insert into users values (22, 'u2')")
    assert counted(s) == {("n", "changed"): 1, ("email", "constraint"): 1}


def test_a_cell_counts_once_however_often_the_action_wrote_it(story):
    s = story().agent("update t set n = 1, note = 'x'; update t set n = 2; update t set note = 'y' where id = 1")
    s.other("update t set n = 7, note = 'theirs' where id = 1").other("update t set note = 'x' where id = 2")
    expected = {("n", "changed"): 1, ("note", "changed"): 1, ("note", "repeated"): 1}
    assert counted(s) == expected
    assert ("100", "2", "7") in {(e.before, e.after, e.live) for e in s.plan.verdicts[0].conflict_entries}
    assert counted(s, partial=True) == expected


def test_an_inserted_row_is_one_conflict(story):
    s = story().agent("insert into t values (4, 4, 'd'); update t set n = 5 where id = 4")
    assert sum(counted(s.other("update t set n = 6, note = 'e' where id = 4")).values()) == 1


def test_conflicts_on_both_sides_of_a_schema_change_add_up(story):
    s = story().agent("update t set n = 1 where id = 1; create table u(); update t set n = 2 where id = 2")
    assert counted(s.other("update t set n = 9 where id < 3"), partial=True) == {("n", "changed"): 2}


def test_a_write_that_left_the_value_is_not_said_to_have_made_it(story):
    s = story("""create table t(id int primary key, doc jsonb); insert into t values (1, '{"a": 1}')""")
    s.agent("""update t set doc = doc || '{"a": 2}'""").other("""update t set doc = doc || '{"a": 2, "b": 3}'""")
    assert counted(s) == {("doc", "repeated"): 1} and "was written again by" in s.reasons
