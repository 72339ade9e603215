"""The HTTP server for /metrics and /health. Nothing that happens here can stop capture."""

import json
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

import psycopg
import structlog
from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.exposition import choose_encoder

from gmonk.database import connect, scalar
from gmonk.monitor.facts import Coverage, Facts
from gmonk.monitor.reading import read_facts
from gmonk.service import metrics
from gmonk.service.health import Pulse
from gmonk.settings import Monitor

log = structlog.get_logger()

REBIND_SECONDS = 2.0
REST = 50  # coverage looks at every table, so it is reused for this many times as long as a reading took


class Endpoint(threading.Thread):
    def __init__(self, dsn: str, settings: Monitor, pulse: Pulse) -> None:
        super().__init__(name="endpoint", daemon=True)
        self._dsn, self._settings, self._pulse = dsn, settings, pulse
        self._one_reader = threading.Lock()  # however many scrape at once, they cost the server one connection
        self._coverage: Coverage | None = None
        self._coverage_until = 0.0
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def run(self) -> None:
        host, port = self._settings.host, self._settings.port
        warned = False
        while True:  # the port may be another daemon's, which this one is there to replace
            try:
                server = _Server(self, host, port)
                break
            except OSError as error:
                if not warned:
                    log.warning("no metrics until the port is free", host=host, port=port, reason=error.strerror)
                warned = True
                time.sleep(REBIND_SECONDS)
        log.info("serving /metrics and /health", host=host, port=port)
        server.serve_forever(poll_interval=60)

    def collect(self) -> Iterator[Metric]:
        facts = self._facts()
        fault = facts and facts.capture and facts.capture.fault
        yield from metrics.of_daemon(self._pulse, healthy=not (self._own_trouble() or fault))
        yield from metrics.of_database(facts)

    def respond(self, path: str, accept: str) -> tuple[int, str, bytes]:
        if path == "/metrics":
            encode, content_type = choose_encoder(accept)
            return 200, content_type, encode(self._registry)
        if path == "/health":
            trouble = self._own_trouble() or self._fault()
            body = {"healthy": not trouble, "state": self._pulse.state, "reason": trouble}
            return 503 if trouble else 200, "application/json", json.dumps(body).encode()
        return 404, "text/plain", b"Try /metrics or /health.\n"

    def _own_trouble(self) -> str | None:
        return self._pulse.trouble(time.monotonic(), self._settings.stuck_seconds)

    def _facts(self) -> Facts | None:
        with self._one_reader, suppress(psycopg.Error), connect(self._dsn, connect_timeout=3) as conn:
            conn.execute("SET statement_timeout = '4s'")
            if (started := time.monotonic()) < self._coverage_until and self._coverage:
                return read_facts(conn, probe=False, coverage=self._coverage)
            facts = read_facts(conn, probe=False)
            self._coverage, self._coverage_until = facts.coverage, started + REST * (time.monotonic() - started)
            return facts
        return None

    def _fault(self) -> str | None:
        """PostgreSQL 18 streams on without a dropped publication's rows, so the work loop would never know."""
        with self._one_reader, suppress(psycopg.Error), connect(self._dsn, connect_timeout=3) as conn:
            conn.execute("SET statement_timeout = '1s'")
            fault: str | None = scalar(conn, "SELECT gmonk.capture_fault()")
            return fault
        return None


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, endpoint: Endpoint, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.endpoint = endpoint
        super().__init__((host, port), _Handler)

    def handle_error(self, *_: Any) -> None:
        log.warning("a request for metrics or health was not answered")


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        code, content_type, body = self.server.endpoint.respond(self.path.partition("?")[0], self.headers["Accept"])
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_: Any) -> None:
        """A line for each scrape would drown the log."""
