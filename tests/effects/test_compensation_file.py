import json
import re
from pathlib import Path

import pytest

from gmonk import Call, GmonkError
from gmonk.effects.compensation_file import read_compensations

EXAMPLE = Path(__file__).parents[2] / "config/gmonk.compensations.example.json"
ENTRY = {"tool": "charge", "capturesFromResult": ["id"], "compensateWith": "refund", "args": {"charge": "$id"}}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "saved.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return read_compensations(path)

    return read


def test_the_example_builds_its_calls():
    ticket = read_compensations(EXAMPLE)["tracker.create_ticket"].compensate({"project": "ops", "ticket.number": 7})
    assert ticket == Call("tracker.close_ticket", {"project": "ops", "number": 7, "comment": "Opened by mistake"})


def test_a_file_saved_on_windows(read):
    text = json.dumps([{**ENTRY, "args": {"why": "zurück"}}], indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    assert read(text.encode("utf-8-sig"))["charge"].compensate({}) == Call("refund", {"why": "zurück"})


@pytest.mark.parametrize("content", [b"", b"\r\n", b"\xef\xbb\xbf", b"[]"])
def test_an_empty_file_declares_nothing(read, content):
    assert read(content) == {}


def test_references_nest_and_keep_their_type_while_other_dollars_stay(read):
    args = {"lines": [{"of": "$id"}], "price": "$5", "literal": "$$id", "note": "see $id", "n": 1}
    call = read([{**ENTRY, "args": args}])["charge"].compensate({"id": [1, None]})
    assert call.args == {"lines": [{"of": [1, None]}], "price": "$5", "literal": "$id", "note": "see $id", "n": 1}


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        ({"tool": "charge"}, 'field "tool": charge is declared twice'),
        ({"compensateWith": None}, 'field "compensateWith": must be a name'),
        ({"compensatesWith": "x"}, 'field "compensatesWith": not known. Use compensateWith.'),
        ({"capturesFromResult": "id"}, 'field "capturesFromResult": must be a list'),
        ({"capturesFromArgs": ["id"]}, 'field "capturesFromArgs": "id" is also in'),
        ({"args": []}, 'field "args": must be an object'),
        ({"args": {"a": ["$amount"]}}, 'field "args": "amount" is not captured'),
        ({"idempotencyKeyFrom": "ref"}, 'field "idempotencyKeyFrom": "ref" is not captured'),
    ],
)
def test_a_malformed_entry_is_refused_with_file_entry_and_field(read, change, finding):
    with pytest.raises(GmonkError, match=re.escape(f"saved.json, entry 2, {finding}")):
        read([ENTRY, {**ENTRY, "tool": "other", **change}])


@pytest.mark.parametrize(
    ("content", "finding"),
    [
        (b'[\n{"tool": "a",}]', "line 2, column"),
        ("[]".encode("utf-16"), "not UTF-8"),
        (ENTRY, "must hold a list"),
        (["charge"], "entry 1: must be an object"),
    ],
)
def test_a_malformed_file_is_refused(read, content, finding):
    with pytest.raises(GmonkError, match=f"saved.json.*{finding}"):
        read(content)
