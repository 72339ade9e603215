"""The pgoutput decoder and the message parser, without a server."""

import struct
from contextlib import suppress

from gmonk.analysis import Definitions
from gmonk.capture import pgoutput
from gmonk.capture.assembler import Assembler, Start
from gmonk.capture.markers import signature
from gmonk.journal.definitions import name_of
from gmonk.journal.layouts import Layout
from tests.fuzz import noise, wire

NAMES, OIDS, TYPES = (
    ("id", "n", "note", "doc", "tags"),
    (23, 23, 25, 3802, 1007),
    ("int4", "int4", "text", "jsonb", "_int4"),
)
TABLE = Layout(
    1, 1, 16384, "public", "t", (), (1, 2, 3, 4, 5), NAMES, OIDS, TYPES, (-1,) * 5, ("",) * 5, (0,), (), NAMES
)
OLD, NEW = [b"1", b"100", b"a", b'{"c": 1}', b"{}"], [b"1", b"101", b"ax", b'{"k": 2}', b"{1}"]
SECRET = b"secret"


def values(random, width, *special):
    return [random.choice([noise.octets(random), noise.octets(random), *special]) for _ in range(width)]


def test_what_is_encoded_is_decoded(rounds):
    for random in rounds(3000):
        width = random.randint(1, 6)
        old, new = values(random, width, None), values(random, width, None, wire.UNCHANGED)
        old, new = random.choice([(old, new), (old, None), (None, old)])
        cells = pgoutput.cells(wire.row(random.getrandbits(32), old, new))
        assert [wire.UNCHANGED if c == pgoutput.UNCHANGED else pgoutput.value(c) for c in cells] == (old or []) + (
            new or []
        )
        assert b"\x01" not in b"".join(cells)  # which separates an image's cells

        schema, name, *names = (value.replace(b"\0", b"") for value in values(random, width + 1))
        described = (random.getrandbits(32), schema, name, tuple(names), tuple(random.getrandbits(32) for _ in names))
        assert pgoutput.relation(wire.relation(*described)) == pgoutput.RelationMessage(*described)

        said = (random.random() < 0.5, random.getrandbits(64), name, noise.octets(random))
        assert pgoutput.logical_message(wire.message(*said)) == said


def test_a_damaged_frame_never_loops_or_yields_more_than_it_holds(rounds):
    frames = {
        pgoutput.cells: wire.row(1, OLD, [None, wire.UNCHANGED, b"\x01", b"", b"t"]),
        pgoutput.relation: wire.relation(1, b"public", b"t", [b"id", b"n"], [23, 23]),
        pgoutput.logical_message: wire.message(True, 1, b"gmonk:1", b"update"),
        pgoutput.record_cells: b'(1,"a ""b"" \\\\",,"")',
    }
    for random in rounds(3000):
        for decode, frame in frames.items():
            damaged = noise.mutated(random, frame)
            with suppress(ValueError, IndexError, struct.error):
                assert len(repr(decode(damaged))) < 100 + 12 * len(damaged)


def transaction(xid, *messages):
    described = wire.relation(TABLE.relid, b"public", b"t", [name.encode() for name in NAMES], OIDS)
    return [wire.begin(xid), described, *messages, wire.row(TABLE.relid, OLD, NEW), wire.commit(xid)]


def definitions():
    known = Definitions([])
    known.name_table(name_of(TABLE, 0))
    return known


def journaled(messages):
    assembler = Assembler(Start(0, 0, SECRET, "utf-8", [TABLE], set(), {}, definitions()), lambda *_: None)
    assembler.feed(messages)
    assembler.seal()
    batches = assembler.sealed
    assert sum(batch.counts["u"] for batch in batches) == 1
    assert not any(batch.effects or batch.events for batch in batches)
    return [action.run for batch in batches for action in batch.actions]


def marker(xid, form, text, key=SECRET):
    fields = ["agent", "r1", "", "", "", f"1 UPDATE {form} 1 {len(text)}", text]
    return signature(key, b"%d" % xid) + "\x01".join(fields).encode()


def test_no_unsigned_message_loses_a_row_or_makes_an_action(rounds):
    prefixes = [b"gmonk:1", b"gmonk:999999999", b"gmonk:", b"gmonk.marker", b"gmonk.announce", b"gmonk.barrier"]
    for random in rounds(1500):
        prefix = random.choice(prefixes) + random.choice([b"", b"", noise.octets(random).replace(b"\0", b"")])
        content = random.choice([
            noise.octets(random), noise.statement(random).encode(),
            marker(8, "query", "of another transaction"), marker(7, "query", "with another key", b"other"),
        ])  # fmt: skip
        assert journaled(transaction(7, wire.message(random.random() < 0.8, 1, prefix, content))) == []


def test_no_statement_in_a_signed_marker_loses_its_action(rounds):
    for random in rounds(2500):
        markers = []
        for _ in range(random.randint(1, 3)):
            form, text = random.choice(["query", "query", "query", "nested", "again", "end"]), noise.statement(random)
            if form == "nested":
                text = f'PL/pgSQL function gmonk.mark()\nSQL statement "{text}"\nPL/pgSQL function f()'[:100_000]
            markers.append(wire.message(True, 1, b"gmonk.marker", marker(7, form, text)))
        assert journaled(transaction(7, *markers)) == ["r1"]
