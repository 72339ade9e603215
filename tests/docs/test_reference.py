"""The reference pages name everything that exists. UPDATE_DOCS=1 writes their generated halves anew."""

import os
import re

from gmonk.settings_file import read_settings, setting_names
from tests.docs.reference import MARK, cli_reference, sql_reference
from tests.docs.transcript import ROOT

DOCS = ROOT / "docs"


def check_generated(page, parts):
    written, _, shown = page.read_text().partition(MARK)
    generated = "\n" + "\n\n".join(parts) + "\n"
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(written + MARK + (shown := generated))
    names = re.compile(r"^### .*|^\| `[\w.\[-]+", re.MULTILINE)
    assert names.findall(shown) == names.findall(generated)


def test_every_command_and_option_is_listed():
    check_generated(DOCS / "cli.md", cli_reference())


def test_every_view_and_function_is_listed_and_the_examples_run(world):
    world.start("create table products(id int primary key, stock int); insert into products values (1, 0)")
    check_generated(DOCS / "sql.md", sql_reference(world))
    for example in re.findall(r"```sql\n(.*?)```", (DOCS / "sql.md").read_text(), re.DOTALL):
        world.write(example)
    assert world.journal("select run_id, label from gmonk.actions") == [("nightly-7", "restock")]


def test_every_setting_and_variable_is_listed(tmp_path):
    page = (DOCS / "settings.md").read_text()
    names = list(setting_names())
    settings = {name for name in names if not any(other.startswith(f"{name}.") for other in names)}
    code = "".join(file.read_text() for file in (ROOT / "daemon").rglob("*.py"))
    assert set(re.findall(r"^\| `([a-z][^`]*)`", page, re.MULTILINE)) == settings
    assert set(re.findall(r"`(GMONK_\w+)`", page)) == set(re.findall(r'"(GMONK_\w+)"', code))
    (tmp_path / "gmonk.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    assert read_settings(tmp_path / "gmonk.yaml").exclude.tables == ["public.session*"]


def test_every_page_is_in_the_readme_and_every_link_leads_somewhere():
    readme = ROOT / "README.md"
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name}) |" not in readme.read_text()] == []
    broken = []
    for page in (readme, *DOCS.glob("*.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
