"""The `rrr` command: choosing the actions to undo, and starting again when that choice proves too narrow."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from gmonk.database import Connection
from gmonk.errors import GmonkError, UsageError
from gmonk.graph import dependents
from gmonk.journal import actions
from gmonk.journal.actions import Action
from gmonk.journal.reader import open_journal
from gmonk.next_command import command
from gmonk.repair.forward import Forward
from gmonk.repair.scope import Repair, ScopeChanged, reconsider
from gmonk.repair.statement_tables import StatementTables
from gmonk.reversal import engine
from gmonk.reversal.context import Context
from gmonk.reversal.model import Plan, Request
from gmonk.reversal.rewind import Rewound
from gmonk.settings import Settings

MOST_CHANGES = 500_000


def repair_run(
    conn: Connection,
    dsn: str,
    settings: Settings,
    request: Request,
    repairs: Mapping[int, str | None],
    keep: Collection[int] = (),
) -> Plan:
    """`repairs` has, by seq, an override or None to exclude the action."""
    flags = {
        "exclude": [seq for seq, text in repairs.items() if text is None],
        "override": {seq: None for seq, text in repairs.items() if text is not None},
        "keep": list(keep),
    }
    request = replace(request, flags={name: value for name, value in flags.items() if value})
    with engine.session(conn, dsn, request) as side:
        run = actions.of_run(conn, request.run)
        seeds = actions.numbered(run, repairs)
        if effect := next((a for a in seeds if a.kind == "effect" and repairs[a.seq] is not None), None):
            raise UsageError(f"SQL cannot replace {effect.name}, which is an external effect. Exclude it instead.")
        later = [action for action in run if action.id > seeds[0].id]
        repair = Repair(
            overrides={action.id: repairs[action.seq] for action in seeds},
            trusted={action.id for action in actions.numbered(run, keep)},
            own={action.id for action in later if action.kind != "effect" and not action.undone},
            tables={relation for action in seeds if repairs[action.seq] is not None for relation in action.relations},
        )
        repair.rules.locked |= repair.tables
        excise = command("excise", request.run, *sorted(repairs))
        _require_size(seeds, excise)
        while True:
            graph = dependents(conn, seeds + [a for a in later if a.id in repair.beneath], in_the_way=False)
            # A replay never repeats an external call, so an effect is rewound only to be excluded.
            selected = [a for a in graph.affected if a.kind != "effect" or a.id in repair.overrides]
            _require_size(selected, excise)
            repair.rewound = {action.id for action in selected}
            repair.declared = declared = defaultdict(list)
            for edge in graph.edges:
                if edge.kind == "declared":
                    declared[edge.target.id].append(edge.source)
            statement_tables = StatementTables(open_journal(side))
            concerned = {
                a.id: a for a in (*later, *graph.affected, *statement_tables.later_readers(seeds[0], repair.tables))
            }
            then = partial(_go_forward, repair, [concerned[id] for id in sorted(concerned)], statement_tables)
            try:
                return engine.reverse(conn, side, settings, request, selected, then, repair.rules)
            except ScopeChanged:
                continue


def _require_size(rewound: Collection[Action], excise: str) -> None:
    if (changes := sum(action.changes for action in rewound if not action.undone)) > MOST_CHANGES:
        raise GmonkError(
            f"This repair would rewind {changes:,} row changes. rrr holds them in memory, and takes at most "
            f"{MOST_CHANGES:,}. Nothing was changed. To undo the actions and their dependents, at any size: {excise}"
        )


def _go_forward(
    repair: Repair, concerned: list[Action], statement_tables: StatementTables, context: Context, result: Rewound
) -> None:
    result.treatments = dict.fromkeys(repair.rewound, "replayed")
    result.treatments |= {id: "excluded" if text is None else "overridden" for id, text in repair.overrides.items()}
    if not result.staying:
        forward = Forward(context, repair, concerned, statement_tables)
        forward.run(result)
        result.obstacles |= forward.refusals
        result.staying |= forward.refusals.keys()
        result.unselected = [a for a in concerned if a.id in forward.refusals and a.id not in repair.rewound]
        if forward.texts:
            context.request.flags["override"] |= forward.texts
    if result.staying:
        reconsider(context, repair, concerned, result)
