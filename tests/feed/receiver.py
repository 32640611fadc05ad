"""A webhook that notes what it is told."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote_plus


class Receiver(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        self.status, self.records, self.refused = 200, [], 0
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/events"

    def told(self):
        return [(each["eventName"], unquote_plus(each["s3"]["object"]["key"])) for each in self.records]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        records, status = (
            json.loads(self.rfile.read(int(self.headers["Content-Length"])))["Records"],
            self.server.status,
        )
        if status == 200:
            self.server.records += records
        else:
            self.server.refused += 1
        self.send_response(status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def receiving():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()
