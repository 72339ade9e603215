"""A layout: a table's columns, key and settings at one time."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gmonk.ops import Column, Op

BOOKKEEPING = ("bookkeeping", "stamp", "lock")


@dataclass(frozen=True, eq=False)
class Layout:
    """A row of gmonk.layout, with `key` counted from 0."""

    id: int
    relation: int
    relid: int
    schema_name: str
    table_name: str
    ancestors: tuple[int, ...]
    column_ids: tuple[int, ...]
    names: tuple[str, ...]
    type_oids: tuple[int, ...]
    types: tuple[str, ...]
    typmods: tuple[int, ...]
    declared: tuple[str, ...]
    key: tuple[int, ...]
    generated: tuple[str, ...]
    record: tuple[str, ...]

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> "Layout":
        values = {field.name: row[field.name] for field in dataclasses.fields(cls)}
        values["key"] = [subscript - 1 for subscript in row["key"]]
        fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}
        return cls(**fields)

    @property
    def name(self) -> str:
        return f"{self.schema_name}.{self.table_name}"

    @cached_property
    def identity(self) -> tuple[int, ...]:
        """The ids of the columns that the journal's keys are made of."""
        return tuple(self.column_ids[i] for i in self.key) or self.column_ids

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        ops = {op.value: op for op in Op}
        # Images lack generated columns, but a statement that reads or tests one reads what it is made of.
        generated = tuple(Column(name, "", -1, generated=True) for name in self.generated)
        stored = tuple(
            Column(
                name,
                "hidden" if declared == "hidden" else type_,
                typmod,
                is_key=index in self.key,
                declared=ops.get(declared),
                bookkeeping=declared in BOOKKEEPING,
            )
            for index, (name, type_, typmod, declared) in enumerate(
                zip(self.names, self.types, self.typmods, self.declared, strict=True)
            )
        )
        return stored + generated
