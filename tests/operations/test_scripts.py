"""What the server would not notice about the files of sql/."""

import json
import re

from gmonk.install import scripts


def test_the_manifest_lists_every_script_once():
    listed = re.findall(r"^\w.*", (scripts.SQL / "manifest").read_text(), re.MULTILINE)
    folders = [folder for folder in scripts.SQL.iterdir() if folder.is_dir() and folder.name != "migrations"]
    assert sorted(listed) == sorted(f"{folder.name}/{file.name}" for folder in folders for file in folder.iterdir())


def test_every_step_that_a_facet_names_has_a_rank():
    text = "".join(scripts.repeatable())
    ranks = json.loads(re.search(r"rank_of\(step text\).*?'(\{.*?\})'", text, re.DOTALL)[1])
    named = re.findall(r"gmonk\.(?:rank_of\(|existence\(|clause\('[^']*', )'([^']*)'", text)
    assert len(named) > 50 and set(named) <= ranks.keys()
