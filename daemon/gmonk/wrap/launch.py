"""Decide with what command and environment a wrapped program starts, and what its user must be told first."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gmonk.wrap import connection_strings, service_file
from gmonk.wrap.connection_strings import Parameters
from gmonk.wrap.env_file import read_env_file, unloaded_urls
from gmonk.wrap.environment import Tagger
from gmonk.wrap.probe import Obstacle, find_obstacles
from gmonk.wrap.python_startup.sitecustomize import AGENT_ROLE_ADVICE


@dataclass(frozen=True)
class LaunchRequest:
    command: Sequence[str]
    run_id: str
    env_files: Sequence[Path] = ()
    keep_urls: bool = False
    keep_pgoptions: bool = False


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    environment: Mapping[str, str]
    notices: Sequence[str]


@contextmanager
def prepared(request: LaunchRequest) -> Iterator[Launch]:
    """The launch holds while the block lasts."""
    loaded = {name: value for path in request.env_files for name, value in read_env_file(path).items()}
    environment = loaded | dict(os.environ)
    service_text = service_file.read_service_files(environment)
    services = service_file.parse_services(service_text)

    sources = _connection_strings(request.command, environment)
    read = {string: connection_strings.libpq_parameters(string, environment, services) for string in sources}
    databases = {string: parameters for string, parameters in read.items() if parameters is not None}
    obstacles = find_obstacles(databases)

    # A service that is only in a file which gmonk cannot find may have options, which a URL's would replace.
    default_service = services.get(environment["PGSERVICE"]) if "PGSERVICE" in environment else {}
    tagger = Tagger(
        request.run_id,
        inherited=(default_service or {}).get("options", environment.get("PGOPTIONS", "")),
        untouched=sources if request.keep_urls or default_service is None else obstacles,
        use_pgoptions=not request.keep_pgoptions and Obstacle.REFUSES not in obstacles.values(),
    )
    notices = _file_notices(loaded, environment)
    notices += _obstacle_notices(request.run_id, obstacles, sources, databases)
    with service_file.tagged_copy(service_text if tagger.use_pgoptions else "", tagger.options) as variables:
        yield Launch(tagger.command(request.command), tagger.environment(environment) | variables, notices)


def _connection_strings(command: Sequence[str], environment: Mapping[str, str]) -> dict[str, list[str]]:
    """Each one that the program is given, with the places where it is found."""
    values = [*environment.items(), *(("the command", connection_strings.split_flag(each)[1]) for each in command)]
    if keywords := connection_strings.psql_keywords(command):
        values.append(("the command", keywords))
    sources: dict[str, list[str]] = {}
    for place, value in values:
        if connection_strings.parse_url(value) or connection_strings.parse_keywords(value):
            sources.setdefault(value, []).append(place)
    if places := [name for name in ("PGHOST", "PGHOSTADDR", "PGPORT", "PGSERVICE") if name in environment]:
        sources[""] = places
    return sources


def _file_notices(loaded: Mapping[str, str], environment: Mapping[str, str]) -> list[str]:
    notices = [
        f"{name} is already set to another value, so the URL that --env-file has for it is not used."
        for name, value in loaded.items()
        if connection_strings.parse_url(value) and environment[name] != value
    ]
    if names := unloaded_urls(environment):
        notices.append(
            f"./.env sets {', '.join(names)}, which the environment lacks. If the program loads that file "
            "itself, its writes may not be tagged. To tag them, add: --env-file .env"
        )
    return notices


def _obstacle_notices(
    run_id: str,
    obstacles: Mapping[str, Obstacle],
    sources: Mapping[str, list[str]],
    databases: Mapping[str, Parameters],
) -> list[str]:
    notices = []
    for string, obstacle in obstacles.items():
        server = ":".join(filter(None, (databases[string].get("host", "local socket"), databases[string].get("port"))))
        notices.append(
            f"WARNING: no tag can pass through {server} (named by {', '.join(sources[string])}), which {obstacle} "
            f"startup options, as poolers do. Writes through it are not in run {run_id}, unless the SDK tags them."
        )
    if Obstacle.REFUSES in obstacles.values():
        notices.append("So that the program can connect, the tag is left out of that string and out of PGOPTIONS.")
    if obstacles:
        notices.append(f"{AGENT_ROLE_ADVICE} (an agent role works through any pooler). Or connect it directly.")
    return notices
