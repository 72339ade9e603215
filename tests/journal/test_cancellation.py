"""Python and SQL each say which chains of changes stand. They must say the same."""

import pytest

from gmonk.database import connect, scalar
from gmonk.journal.cancellation import standing
from gmonk.journal.reader import open_journal
from gmonk.journal.table_history import TableHistory

TABLE = "SELECT id, layout FROM gmonk.relation WHERE relid = 'public.t'::regclass"
IN_SQL = "SELECT ARRAY(SELECT coalesce(root, pos) FROM gmonk.standing_changes(%s, %s, '{}') ORDER BY 1)"


@pytest.mark.parametrize("reversals", [1, 2, 3])
def test_both_agree_from_every_position_of_a_chain_of_undos_and_redos(story, reversals):
    s = story().agent("update t set n = n + 10 where id = 1; delete from t where id = 2")
    for run in ["r1", *["undo"] * (reversals - 1)]:
        s.other("update t set n = n + 5 where id = 1")
        assert s.undo(run) == "ready"
    s.world.journal("select")

    with connect(s.world.dsn) as conn:
        journal, (relation, layout) = open_journal(conn), conn.execute(TABLE).fetchone()
        history = TableHistory(journal, journal.layouts([layout])[layout], [], 1, 1 << 40)
        history.load_everything()
        changes = history.in_order()
        for start, first in enumerate(changes):
            in_python = sorted(change.root or change.pos for change in standing(changes[start:]))
            assert in_python == scalar(conn, IN_SQL, relation, first.pos - 1)
        originals = [c for c in standing(changes) if c.kind == "d"]
        assert len(originals) == (reversals % 2 == 0)
