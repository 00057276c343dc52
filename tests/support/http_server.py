"""A loopback file server, with the redirects and headers of the Hugging Face Hub."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from pipeline.base import http_retry

BYTES_BEFORE_DISCONNECT = 2**17


class FileRequestHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.wfile.write(self.respond()[:0])

    def do_GET(self):
        self.wfile.write(self.respond())

    def respond(self):
        """Send the status and headers, and return the body."""
        server = self.server
        server.authorization_headers.append(self.headers["Authorization"])
        path = self.path.removeprefix("/store")
        content = server.files.get(path)
        metadata = {"X-Repo-Commit": server.commits.get(path, "0" * 40)}
        if content is not None:
            metadata["ETag"] = hashlib.sha256(content).hexdigest()
        if path == self.path:  # The real hosts also redirect to a file store.
            return self.send_headers(
                302, metadata | {"Location": f"{server.store_url}/store{path}"}
            )
        server.range_headers.append(range_header := self.headers["Range"])
        failure = server.failures.pop(0) if server.failures else None
        if isinstance(failure, tuple):
            return self.send_headers(*failure)
        if content is None:
            return self.send_headers(404, {"X-Error-Code": "EntryNotFound"})
        start = 0
        if range_header and failure != "ignore range":
            start = int(range_header.removeprefix("bytes=").removesuffix("-"))
        if start >= len(content):
            return self.send_headers(416, {})
        self.send_headers(
            206 if start else 200, metadata | {"Content-Length": len(content) - start}
        )
        return content[start : start + BYTES_BEFORE_DISCONNECT if failure == "disconnect" else None]

    def send_headers(self, status, headers):
        self.send_response_only(status)
        for name, value in ({"Content-Length": 0} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        return b""


class FileServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), FileRequestHandler)
        self.url = self.store_url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.commits = {}  # By path.
        # Each request to the store consumes one: "disconnect", "ignore range" or (status, headers).
        self.failures = []
        self.range_headers = []  # One per request to the store, or None if it had no such header.
        self.authorization_headers = []  # One per request.

    def publish_file(self, path, content):
        """Serve `content` at `path`, and return the fields of its RemoteFile."""
        self.files[path] = content
        return {"url": self.url + path, "sha256": hashlib.sha256(content).hexdigest()}


@contextmanager
def serve_files():
    with FileServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def record_retry_delays(monkeypatch):
    """Return a list that receives each delay of the retry policy, which then does not sleep."""
    delays = []
    monkeypatch.setattr(http_retry, "time", SimpleNamespace(sleep=delays.append))
    return delays
