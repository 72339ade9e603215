"""Settings files: the example, mistakes, and files as people save them."""

import re
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml

from gmonk.errors import GmonkError
from gmonk.settings import Settings
from gmonk.settings_file import read_settings, setting_names

EXAMPLE = Path(__file__).parents[2] / "config/gmonk.example.yaml"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "gmonk.yaml").write_bytes(text.encode(encoding))
        return read_settings(tmp_path / "gmonk.yaml")

    return read


def test_the_example_shows_the_defaults_and_every_setting(read):
    assert asdict(Settings()).items() <= asdict(read_settings(EXAMPLE)).items()

    uncommented = re.sub(r"(?m)^#(?!#)", "", EXAMPLE.read_text())
    assert read(uncommented).exclude.tables == ["public.sessions", "staging.*"]
    for name in setting_names():
        shown = yaml.safe_load(uncommented)
        for part in name.split("."):
            assert part == "*" or part in shown, f"the example lacks {name}"
            shown = next(iter(shown.values())) if part == "*" else shown[part]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("retension:\n  run_days: 3", "retension is not a setting. The nearest is retention."),
        ("retension:", "The nearest is retention."),
        ("retention: {run_day: 3}", "retention.run_day is not a setting. The nearest is retention.run_days."),
        ("exclude:\ntables: [public.a]", "The nearest is exclude.tables."),
        ("DSN: x", "The nearest is dsn."),
        ("retention.run_days: 3", "written as a heading"),
        ("executors: {a.b: {command: [x], timout: 3}}", "The nearest is executors.a.b.timeout."),
        ("columns: {public.t.n: aditive}", "The nearest is additive."),
        ("columns:\n  public.t.n:", "columns.public.t.n: "),
        ("retention: {run_days: no}", "retention.run_days: Input should be a valid number"),
        ("retention: {run_days: 30d}", "retention.run_days: Input should be a valid number"),
        ("retention: {run_days: nan}", "retention: "),
        ("retention: 30", "retention is a heading"),
        ("monitor: {port: 70000}", "monitor: port must be from 0 to 65535"),
        ("exclude: {tables: public.a}", "exclude.tables: Input should be a valid list"),
        ("exclude: {columns: [users.ssn]}", "'users.ssn' must have the form schema.table.column"),
        ("exclude: {tables: ['public.\"User\"']}", "without quotes"),
        ("exclude: {tables: [\u201cpublic.users\u201d]}", "without quotes"),
        ("exclude: {tables: [public.a]}\nexclude: {columns: [public.b.c]}", "line 2: exclude is given twice"),
        ("monitor:\n\tport: 1", "line 2: .* spaces, not tabs"),
        ("slot: a\nmonitor:\n\xa0\xa0port: 1", "Line 3 has a no-break space"),
        ("slot: My-Slot", "slot must be"),
        ("- dsn", "must be a mapping"),
        ("dsn: 'postgresql://me:hunter2@/shop", "line 1"),
        ("dsn: [hunter2]", "dsn: Input should be a valid string"),
    ],
)
def test_a_mistake_is_refused_by_name(read, text, message):
    with pytest.raises(GmonkError, match=message) as refusal:
        read(text)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(read, encoding):
    settings = read("columns:\r\n  public.café.größe: additive \r\nretention:\r\n  run_days: 030\r\n", encoding)
    assert settings.columns == {"public.café.größe": "additive"}
    assert settings.retention.run_days == 30


def test_values_are_read_by_their_settings_type(read):
    settings = read("bookkeeping: {stamp: yes, columns: [on, 2024]}\nexecutors: {wait: {command: [sleep, 1.50]}}")
    assert settings.bookkeeping.stamp is True and settings.bookkeeping.columns == ["on", "2024"]
    assert settings.executors["wait"].command == ["sleep", "1.50"]


def test_another_encoding_is_refused_not_misread(read):
    with pytest.raises(GmonkError, match="not UTF-8"):
        read("exclude: {tables: [public.café]}", "cp1252")
