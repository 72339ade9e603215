"""A payment server on loopback that, like the real ones, answers a repeated key with the first result."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import ProxyHandler, Request, build_opener


class Payments(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.charges = []
        self.refunds = {}
        self.refund_requests = []
        self.refunded = threading.Event()
        self.may_answer = threading.Event()
        self.may_answer.set()

    def handle_error(self, request, client_address):
        """A client that was killed is no error here."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        payments = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/charges":
            made = {"id": f"ch_{len(payments.charges) + 1}", "amount": body["amount"]}
            payments.charges.append(made)
        else:
            payments.refund_requests.append(key := self.headers["Idempotency-Key"])
            made = payments.refunds.setdefault(key, body)
            payments.refunded.set()
            payments.may_answer.wait(30)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(made).encode())

    def log_message(self, *_):
        pass


@contextmanager
def payment_server():
    with Payments() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.may_answer.set()
            server.shutdown()


def post(url, body, key=""):
    with build_opener(ProxyHandler({})).open(
        Request(url, json.dumps(body).encode(), {"Idempotency-Key": key})
    ) as reply:
        return json.load(reply)
