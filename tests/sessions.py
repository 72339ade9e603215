"""Sessions that last, since a new one spends most of its time compiling gmonk's functions."""

from contextlib import ExitStack

from gmonk.database import connect
from gmonk.journal.barrier import catch_up


class Sessions(ExitStack):
    """A world's application, its agents and its operator, each with one connection."""

    def __init__(self, world):
        super().__init__()
        self.world = world
        self._writers = {tagged: self.enter_context(world.connect(prepare_threshold=None)) for tagged in (False, True)}
        self.operator = self.enter_context(connect(world.dsn, prepare_threshold=None))

    def write(self, statement, run=None, params=None):
        conn = self._writers[bool(run)]
        conn.rollback()  # an earlier statement may have failed after its BEGIN
        conn.execute("reset all; reset role; discard temp; deallocate all")
        if run:
            conn.execute("select set_config('gmonk.run_id', %s, false)", [run])
        conn.execute(statement, params)

    def operate(self, command, *args):
        """Call the engine as the CLI does, and give up what the end of its process would."""
        catch_up(self.operator)
        try:
            return command(self.operator, self.world.dsn, *args)
        finally:
            self.operator.execute("select pg_advisory_unlock_all(); discard temp")
