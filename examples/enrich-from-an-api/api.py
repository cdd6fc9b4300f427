"""Stands in for an API that knows the country of a city, and allows so many requests a second."""

import argparse
import json
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

COUNTRIES = {"London": "GB", "São Paulo": "BR", "New York": "US", "Helsinki": "FI", "Washington, D.C.": "US"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, default=8081)
parser.add_argument("--limit", type=int, default=25)
options = parser.parse_args()
requests = Counter[int]()


class Api(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        city = parse_qs(urlsplit(self.path).query).get("name", [""])[0]
        second = int(time.monotonic())
        requests[second] += 1
        if requests[second] > options.limit:
            self.answer(429, {"error": "too many requests"})
        elif city in COUNTRIES:
            self.answer(200, {"country": COUNTRIES[city]})
        else:
            self.answer(404, {"error": "no such city"})

    def answer(self, status: int, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", "1")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


with HTTPServer(("127.0.0.1", options.port), Api) as server:
    print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
