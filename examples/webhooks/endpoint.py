"""Stands in for the customers' servers. Globex's is down until a file `globex.up` exists."""

import argparse
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, default=8080)
options = parser.parse_args()


class Webhook(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # Keeps connections alive.

    def do_POST(self) -> None:
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if event["customer"] == "globex" and not Path("globex.up").exists():
            self.send_response(503)
            self.send_header("Retry-After", "60")
        else:
            # One write for each line, so that threads do not mix theirs.
            sys.stdout.write(f"{event['customer']} got {event['number']}: {event['type']}\n")
            sys.stdout.flush()
            self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """The line for each event says enough."""


with ThreadingHTTPServer(("127.0.0.1", options.port), Webhook) as server:
    print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
