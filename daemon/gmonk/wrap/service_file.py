"""libpq's connection service files. A service's `options` replace PGOPTIONS, so the tag has to join them there."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from gmonk.wrap.connection_strings import Parameters, Services

_OPTIONS = re.compile(r"^([ \t]*options=)(.*?)[ \t]*$", re.MULTILINE)


def read_service_files(environment: Mapping[str, str]) -> str:
    """The user's file and then the system's, which is the order in which libpq looks for a service."""
    paths = [Path(environment.get("PGSERVICEFILE") or Path(environment.get("HOME", "/"), ".pg_service.conf"))]
    if folder := environment.get("PGSYSCONFDIR"):
        paths.append(Path(folder, "pg_service.conf"))
    texts = []
    for path in paths:
        with suppress(OSError):  # if the program needs the file, libpq will say what is wrong with it
            texts.append(path.read_text(errors="surrogateescape"))
    return "\n".join(texts)


def parse_services(text: str) -> Services:
    """As in libpq, the first section of a name counts, and in it the first line for a keyword."""
    services: dict[str, Parameters] = {}
    section: Parameters = {}
    for line in map(str.strip, text.split("\n")):
        if line.startswith("["):
            section = {}
            services.setdefault(line[1:].partition("]")[0], section)
        elif "=" in line and not line.startswith("#"):
            keyword, _, value = line.partition("=")
            section.setdefault(keyword, value)
    return services


@contextmanager
def tagged_copy(text: str, add_tag: Callable[[str], str]) -> Iterator[dict[str, str]]:
    """The variables that point a program at a private copy with the tag, if any service has options."""
    if not _OPTIONS.search(text):
        yield {}
        return
    with NamedTemporaryFile("w", prefix="gmonk-", suffix=".conf", errors="surrogateescape") as copy:
        copy.write(_OPTIONS.sub(lambda line: line[1] + add_tag(line[2]), text))
        copy.flush()
        yield {"PGSERVICEFILE": copy.name}
