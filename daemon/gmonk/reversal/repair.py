"""`rrr`: choosing what to rewind, for the engine to undo and the forward pass to repair."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from gmonk.database import Connection
from gmonk.errors import UsageError
from gmonk.graph import dependents
from gmonk.graph.catalog import Catalog
from gmonk.graph.indirect import Indirect
from gmonk.journal.history import PENDING
from gmonk.journal.statements import Statement
from gmonk.ops import Read
from gmonk.reversal import actions, engine
from gmonk.reversal.divergence import Resolve
from gmonk.reversal.forward import Forward, Repair, Widen
from gmonk.reversal.model import Action, Plan, Request
from gmonk.reversal.rewind import Rewound
from gmonk.reversal.rows import Context
from gmonk.settings import Settings


def rrr(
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
        repair = Repair({a.id: repairs[a.seq] for a in seeds}, {a.id for a in actions.numbered(run, keep)})
        later = [action for action in run if action.id > seeds[0].id]
        while True:
            graph = dependents(conn, seeds)
            # A replay never repeats an external call, so an effect is rewound only to be excluded.
            selected = [a for a in graph.affected if a.kind != "effect" or a.id in repair.overrides]
            repair.rewound = {action.id for action in selected}
            repair.declared = declared = defaultdict(list)
            for edge in graph.edges:
                if edge.kind == "declared":
                    declared[edge.target.id].append(edge.source)
            concerned = sorted({a.id: a for a in (*later, *graph.affected)}.values(), key=lambda action: action.id)
            try:
                return engine.reverse(conn, side, settings, request, selected, partial(_go_forward, repair, concerned))
            except Widen as wider:
                seeds += [action for action in concerned if action.id in wider.actions]
                seeds.sort(key=lambda action: action.id)


def _go_forward(repair: Repair, concerned: list[Action], context: Context, result: Rewound) -> None:
    result.treatments = dict.fromkeys(repair.rewound, "replayed")
    result.treatments |= {id: "excluded" if text is None else "overridden" for id, text in repair.overrides.items()}
    if result.staying:
        return
    forward = Forward(context, repair, concerned, _resolver(context.conn))
    forward.run(result)
    result.obstacles |= forward.refusals
    result.staying |= forward.refusals.keys()
    result.unselected = [a for a in concerned if a.id in forward.refusals and a.id not in repair.rewound]
    if forward.texts:
        context.request.flags["override"] |= forward.texts


def _resolver(conn: Connection) -> Resolve:
    catalog = Catalog(conn)
    indirect = Indirect(catalog)

    def resolve(statement: Statement) -> list[tuple[int, Read]]:
        home = statement.target.schema_name if statement.target else "public"
        pos = statement.id if statement.id > 0 else PENDING  # an override's statement has no position
        reads = (*statement.shape.reads, *indirect.called_by(statement.text))
        expanded = (inner for read in reads for inner in indirect.expand(read))
        return [(named.relation, r) for r in expanded for named in catalog.resolve(r.schema, r.table, home, pos)]

    return resolve
