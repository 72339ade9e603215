from pathlib import Path

import pytest

from gmonk.errors import GmonkError
from gmonk.wrap.env_file import read_env_file, unloaded_urls

TEXT = '# ours\nHOST=db\n\nexport URL="postgres://me:p$w#d@${HOST}/café" # note\nBARE\n'


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HOST", raising=False)
    return Path(".env")


@pytest.mark.parametrize("saved", [TEXT, "\ufeff" + TEXT.replace("\n", "\r\n")], ids=["clean", "BOM and CRLF"])
def test_a_file_is_read_however_it_was_saved(file, saved):
    file.write_bytes(saved.encode())
    assert read_env_file(file) == {"HOST": "db", "URL": "postgres://me:p$w#d@db/café"}
    assert (unloaded_urls({}), unloaded_urls({"URL": "other"})) == (["URL"], [])


@pytest.mark.parametrize(
    ("content", "finding"),
    [
        (b'A=1\n\nURL="postgres://me:hunter2@db\n', "Line 3 of .env is not NAME=VALUE"),
        (TEXT.encode("utf-16"), "not UTF-8"),
        (b"A=\0", "Line 1"),
        (None, "could not be read: No such file"),
    ],
)
def test_a_bad_file_is_refused_if_asked_for_and_else_does_no_harm(file, content, finding):
    if content:
        file.write_bytes(content)
    with pytest.raises(GmonkError, match=finding) as refusal:
        read_env_file(file)
    assert "hunter2" not in str(refusal.value)
    assert unloaded_urls({}) == []
