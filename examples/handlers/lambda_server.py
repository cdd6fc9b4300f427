"""Serves a function written for AWS Lambda's SQS trigger to a `format = "lambda"` handler."""

import argparse
import importlib
import json
import os
import sys
import threading
import time
import traceback
import uuid
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("function", help="MODULE.FUNCTION, in the current directory")
parser.add_argument("--port", type=int, default=9000)
parser.add_argument("--timeout", type=float, default=300, help="the handler's, in seconds")
options = parser.parse_args()

sys.path.insert(0, os.getcwd())
module, _, name = options.function.rpartition(".")
function = getattr(importlib.import_module(module), name)

# Lambda gives an instance one event at a time, and functions rely on that.
one_at_a_time = threading.Lock()


class Context:
    """The parts of Lambda's context object that mean something here, and stand-ins."""

    function_name = module
    function_version = "$LATEST"
    invoked_function_arn = f"arn:aws:lambda:us-east-1:000000000000:function:{module}"
    memory_limit_in_mb = "128"
    log_group_name = log_stream_name = "stdout"

    def __init__(self) -> None:
        self.aws_request_id = str(uuid.uuid4())
        self.deadline: float = time.monotonic() + options.timeout

    def get_remaining_time_in_millis(self) -> int:
        return max(0, int((self.deadline - time.monotonic()) * 1000))


class Invocation(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # Keeps connections alive.
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        context = Context()
        try:
            with one_at_a_time:
                status, body = 200, json.dumps(function(event, context)).encode()
        except Exception:  # noqa: BLE001 - As on Lambda, any exception fails the whole batch.
            traceback.print_exc()
            status, body = 500, b""
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """A line for each batch would drown the function's own output."""


class Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True


with Server(("127.0.0.1", options.port), Invocation) as server:
    print(f"listening on http://127.0.0.1:{server.server_address[1]}", flush=True)
    server.serve_forever()
