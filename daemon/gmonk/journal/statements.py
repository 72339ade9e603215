"""The statement behind a change, and the ops that it implies."""

from gmonk.journal.layouts import Layout
from gmonk.ops import UNKNOWN, Inference, Shape, shape_of

OPAQUE = -1  # the ordinal of a text that is only the writer's surroundings, such as a call to a SQL function


class Statement:
    """A row of gmonk.statement. It is parsed only when someone asks for its shape."""

    __slots__ = ("_inferences", "id", "kind", "ordinal", "source", "target", "text")

    def __init__(self, id: int, source: int, target: Layout | None, kind: str, ordinal: int, text: str) -> None:
        self.id = id
        self.source = source
        self.target = target
        self.kind = kind
        self.ordinal = ordinal
        self.text = text
        self._inferences: dict[Layout, Inference] = {}

    @property
    def shape(self) -> Shape:
        if self.target is None or self.ordinal == OPAQUE:
            return UNKNOWN
        return shape_of(self.text, self.target.schema_name, self.target.table_name, self.kind, self.ordinal)

    def inference(self, layout: Layout) -> Inference:
        found = self._inferences.get(layout)
        if found is None:
            found = self._inferences[layout] = Inference(self.shape, layout.columns)
        return found


def no_statement() -> Statement:
    return Statement(0, 0, None, "u", OPAQUE, "")
