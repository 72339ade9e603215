"""Counting the row changes that a plan is about, where those are not all of an action's."""

from collections.abc import Sequence

from gmonk.database import Connection
from gmonk.journal.actions import Action
from gmonk.journal.spans import Span, arrays, literal
from gmonk.reversal.worklist import Worklist

TOUCHED = "SELECT DISTINCT action FROM gmonk.reversed_action WHERE action IN (SELECT unnest(%s::bigint[]))"
# A change is undone if its chain has an odd number of undos and redos.
REMAINING = """
SELECT max(action) FROM (
    SELECT pos, action
    FROM unnest(%s::bigint[], %s::bigint[], %s::bigint[], %s::integer[]) s (action, first, last, own),
    LATERAL (SELECT pos FROM gmonk.change WHERE pos BETWEEN first AND last AND relation + 0 = own OFFSET 0) c
    UNION ALL
    SELECT root, NULL FROM gmonk.reversal v JOIN gmonk.run r USING (run_id) JOIN gmonk.action a ON a.run = r.id,
    LATERAL (SELECT root FROM gmonk.change WHERE pos BETWEEN a.id AND a.last_pos AND undoes IS NOT NULL OFFSET 0) c
    WHERE v.id IN (SELECT reversal FROM gmonk.reversed_action WHERE action IN (SELECT unnest(%s::bigint[])))
) chain GROUP BY pos HAVING count(*) %% 2 = 1"""


def remaining_rows(conn: Connection, selected: Sequence[Action], worklist: Worklist) -> dict[int, int]:
    """By action, how many of its row changes are selected and not undone yet."""
    counts = {action.id: 0 if action.undone else action.changes for action in selected}
    standing = [action.id for action in selected if not action.undone]
    touched = {action for (action,) in conn.execute(TOUCHED, [literal(standing)])}
    partly = touched if worklist.selected_relations is None else set(standing)
    own: list[tuple[int, Span]] = [
        (relation, span) for relation, spans in worklist.spans.items() for span in spans if span.action in partly
    ]
    counts |= dict.fromkeys(partly, 0)
    if own:
        asked = [*arrays([span for _, span in own]), literal(relation for relation, _ in own), literal(touched)]
        query = f"SELECT action, count(*) FROM ({REMAINING}) left_over (action) WHERE action IS NOT NULL GROUP BY 1"
        counts |= conn.execute(query, asked).fetchall()
    return counts
