"""Finding where another row has had, and left again, a key from which a selected change moved its own. No I/O.

Without that change, the write that removed the other row would have met this one.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from gmonk.journal.cancellation import standing
from gmonk.journal.reader import Change
from gmonk.journal.row_history import Frame, RowHistory, image
from gmonk.reversal.steps import Choice

Departure = tuple[Change, RowHistory]  # a delete, or a change of the key


class SharedKeys:
    """The keys that a selected change has moved a row from, and that several rows have left. Mostly there are none."""

    def __init__(self, histories: Sequence[RowHistory], frame: Frame) -> None:
        moves: dict[Hashable, list[Departure]] = defaultdict(list)
        for history in histories if frame.keyed else ():
            for change in history.changes:
                if change.moved is not None and change.action is not None:
                    moves[frame.identify(image(change))].append((change, history))
        departures: dict[Hashable, list[Departure]] = defaultdict(list)
        for history in histories if moves else ():
            for change in standing(history.changes):
                if change.undoes is None and change.before and change.changes_identity:
                    departures[frame.identify(change.before)].append((change, history))
        self._keys = [
            (own, sorted(departures[key], key=lambda departure: -departure[0].pos))
            for key, own in moves.items()
            if any(history is not own[0][1] for _, history in own + departures[key])
        ]

    def note_takers(self, choice: Choice) -> set[RowHistory]:
        """Set `key_takers` from the departures that stay. Returns the histories for which that is news."""
        found: dict[RowHistory, dict[int, Change]] = defaultdict(dict)
        for moves, departures in self._keys:
            newest: dict[Hashable, Departure] = {}  # of each action, and of each row that others moved
            for change, history in departures:
                if change.action is None or change.action in choice.staying or change.pos in choice.left:
                    newest.setdefault(change.action or history, (change, history))
            for move, history in moves:
                takers = found[history]
                for change, other in newest.values():
                    if change.pos < move.pos:
                        break
                    if other is not history and change.action != move.action:
                        takers[move.pos] = change
                        break
        changed = {history for history, takers in found.items() if takers != (history.key_takers or {})}
        for history in changed:
            history.key_takers = found[history]
        return changed
