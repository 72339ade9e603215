"""Put a run id wherever a program may look for its connection options. No I/O."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, quote_plus, unquote

from psycopg.conninfo import make_conninfo

from gmonk.wrap.connection_strings import Url, parse_keywords, parse_url, split_flag
from gmonk.wrap.python_startup import sitecustomize


@dataclass(frozen=True)
class Tagger:
    run_id: str
    inherited: str = ""
    """The options that a connection string has if it names none."""
    untouched: Collection[str] = ()
    """The connection strings that must stay as they are."""
    use_pgoptions: bool = True

    def environment(self, given: Mapping[str, str]) -> dict[str, str]:
        startup = str(Path(sitecustomize.__file__).parent)
        tagged = {name: self._tagged(value) for name, value in given.items()} | {
            "GMONK_RUN_ID": self.run_id,
            "PYTHONPATH": os.pathsep.join(filter(None, [startup, given.get("PYTHONPATH")])),
            sitecustomize.OPTION_VARIABLE: self.options(""),
            sitecustomize.PARAMETER_VARIABLE: self._parameter(),
        }
        if self.use_pgoptions:
            tagged["PGOPTIONS"] = self.options(given.get("PGOPTIONS", ""))
        return tagged

    def command(self, given: Sequence[str]) -> list[str]:
        """Many programs, MCP servers above all, take their URL as an argument."""
        return [flag + self._tagged(value) for flag, value in map(split_flag, given)]

    def options(self, existing: str) -> str:
        escaped = re.sub(r"([\\\s])", r"\\\1", self.run_id, flags=re.ASCII)
        return f"{existing} -c gmonk.run_id={escaped}".lstrip()

    def _tagged(self, value: str) -> str:
        if value in self.untouched:
            return value
        if url := parse_url(value):
            return self._tagged_url(url) or value
        keywords = parse_keywords(value)
        if keywords and "options" in keywords:
            return make_conninfo(value, options=self.options(keywords["options"]))
        if keywords and not self.use_pgoptions and "service" not in keywords:
            return make_conninfo(value, options=self.options(self.inherited))
        return value

    def _tagged_url(self, url: Url) -> str | None:
        own = url.parameter("options")
        if own is not None:
            # Decoded and encoded again, a "+" would stop being the space that it is to most drivers.
            options = self.options(unquote(re.sub(r"(?<=-c)\+|\+(?=-[c-])", " ", own)))
            # With a bare "=" the URL is not meant for libpq, and its reader may reject a "%".
            parameter = "options=" + (quote_plus(options, safe="=,") if "=" in own else quote(options, safe=""))
        elif url.driver or url.parameter("service"):
            return None  # only Python reads the one, and `options` in the other would replace the service's
        else:
            parameter = self._parameter()
        kept = [each for each in url.query if not each.startswith("options=")]
        return f"{url.address}?{'&'.join([*kept, parameter])}"

    def _parameter(self) -> str:
        """Options in a URL replace the inherited ones, so a URL that had none takes those over."""
        return "options=" + quote(self.options(self.inherited), safe="", errors="surrogateescape")
