"""The schemas that histories run on: teams, their items, and a log with no key, in many variations."""

import random
from dataclasses import dataclass, fields, replace


def trigger(name, when, body, kind="trigger", timing=""):
    result = "new" if when.startswith("before") else "null"
    return (
        f"create or replace function {name}() returns trigger language plpgsql as"
        f" $$ begin {body} return {result}; end $$;"
        f" create {kind} {name} {when} on item {timing}for each row execute function {name}()"
    )


EVERY_WRITE = "after insert or update or delete"
COUNT = (
    "if tg_op <> 'INSERT' then update team set items = items - 1 where id = old.team; end if;"
    " if tg_op <> 'DELETE' then update team set items = items + 1 where id = new.team; end if;"
)
TRIGGERS = {
    "count_items": trigger("count_items", "after insert or delete or update of team", COUNT),
    "count_later": trigger("count_later", "after insert or delete", COUNT, "constraint trigger", "initially deferred "),
    "add_up": trigger(
        "add_up", EVERY_WRITE, "update team set total = total + coalesce(new.n, 0) - coalesce(old.n, 0) where id = 1;"
    ),
    "add_up_fees": trigger(
        "add_up_fees",
        "after update",
        "update team set total = total + coalesce(new.n * new.fee - old.n * old.fee, 0) where id = new.team;",
    ),
    "clamp": trigger("clamp", "before update", "new.n := greatest(new.n, 0);"),
    "clamp_into": trigger(
        "clamp_into", "before update", "select lower(new.note), least(new.n, 150) into new.note, new.n;"
    ),
    "derive": trigger(
        "derive", "before insert or update", "new.tier := case when new.n > 100 then 'high' else 'low' end;"
    ),
    "capacity": trigger(
        "capacity",
        "after insert",
        "if (select count(*) from item where team = new.team) > 2 then raise 'full'; end if;",
        "constraint trigger",
    ),
    "touch": trigger("touch", "before update", "new.updated_at := clock_timestamp();"),
    "audit": trigger(
        "audit", EVERY_WRITE, "insert into audit (op, image) values (tg_op, to_jsonb(coalesce(new, old)));"
    ),
    "search": "create trigger search before insert or update on item for each row"
    " execute function tsvector_update_trigger(words, 'pg_catalog.simple', note)",
}
HARMLESS_TRIGGERS = ("touch", "audit", "search")  # these must cost no action its `ready`
KEYS = {"single": "id", "composite": "id, region", "none": None}


@dataclass(frozen=True)
class Design:
    """Each default is the simplest choice."""

    key: str = "single"
    partitioned: bool = False
    on_delete: str | None = None  # of the foreign key from item to team, if there is one
    unique: bool = False
    check: bool = False
    generated: bool = False
    nulls: bool = False
    triggers: tuple[str, ...] = ()
    superuser: bool = True

    @classmethod
    def pick(cls, rng: random.Random):
        partitioned = rng.random() < 0.25
        return cls(
            key=rng.choices(list(KEYS), [6, 3, 1])[0],
            partitioned=partitioned,
            on_delete=rng.choice([None, "no action", "cascade", "cascade", "set null"]),
            unique=not partitioned and rng.random() < 0.3,
            check=rng.random() < 0.15,
            generated=rng.random() < 0.15,
            nulls=rng.random() < 0.3,
            triggers=tuple(sorted(rng.sample(list(TRIGGERS), rng.choice([0, 1, 1, 2, 3])))),
            superuser=rng.random() < 0.75,
        )

    def harmless(self):
        """The nearest design on which writes that commute must all be `ready`."""
        key = "single" if self.key == "none" else self.key
        return replace(self, key=key, check=False, nulls=False, triggers=HARMLESS_TRIGGERS if self.triggers else ())

    def simpler(self):
        """The designs that have one feature less."""
        for name in self.triggers:
            yield replace(self, triggers=tuple(other for other in self.triggers if other != name))
        for field in fields(self):
            if field.name != "triggers" and getattr(self, field.name) != field.default:
                yield replace(self, **{field.name: field.default})

    @property
    def key_columns(self):
        return KEYS[self.key]

    @property
    def schema(self):
        item = ["id int", *["region int default 1"] * (self.key == "composite"), "team int", "n int", "fee int"]
        item += ["m numeric(12, 2)", "note text", "code text", "tier text", "doc jsonb", "tags int[]"]
        item += ["updated_at timestamptz"] * ("touch" in self.triggers)
        item += ["words tsvector"] * ("search" in self.triggers)
        item += ["twice int generated always as (n * 2) stored"] * self.generated
        item += [f"primary key ({self.key_columns})"] * bool(self.key_columns)
        item += ["unique (code)"] * self.unique + ["check (n >= 0)"] * self.check
        if self.on_delete:
            item.append(f"foreign key (team) references team on update cascade on delete {self.on_delete}")
        statements = [
            "create table team(id int primary key, name text, items int, total int)",
            f"create table item({', '.join(item)})" + " partition by range (id)" * self.partitioned,
            "create table log(id int, word text, n int)",
        ]
        if self.partitioned:
            statements.append("create table item_low partition of item for values from (0) to (3)")
            statements.append("create table item_high partition of item default")
        if "audit" in self.triggers:
            statements.append("create table audit(id bigserial primary key, op text, image jsonb)")
        return (*statements, *(TRIGGERS[name] for name in self.triggers))

    @property
    def rows(self):
        """They are inserted with the triggers off."""
        full = """100, 1, 10.25, 'a', {code}, 'low', '{{"a": 0, "o": {{"x": 0}}}}', '{{0}}'"""
        first = "null, 1, null, null, null, null, null, null" if self.nulls else full.format(code="'p'")
        second, third = full.format(code="'q'"), full.format(code="null")
        region, extra = ("region, ", "1, ") if self.key == "composite" else ("", "")
        rows = [f"({extra}1, 1, {first})", f"({extra}2, 1, {second})", f"({extra}3, 2, {third})"]
        rows += {"single": [], "composite": [f"(2, 1, 2, {third})"], "none": rows[-1:]}[self.key]
        return (
            "insert into team values (1, 'x', 2, 300), (2, 'y', 1, 0);"
            " insert into log values (1, 'a'), (1, 'a'), (2, 'b');"
            f" insert into item ({region}id, team, n, fee, m, note, code, tier, doc, tags) values {', '.join(rows)}"
            + "; update item set words = to_tsvector('simple', coalesce(note, ''))"
            * ("search" in self.triggers)
        )
