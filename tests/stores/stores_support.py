"""Runs `spillgate sql` against a store, and puts a relay between the two that records and spoils requests."""

import http.client
import http.server
import json
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

LAUNCHER = Path(__file__).resolve().parents[2] / "bench" / "launch.py"


def key_of(url):
    return url.removeprefix("s3://bucket/")


class Sql:
    def __init__(self, binary, env, directory):
        self.binary, self.env, self.directory = binary, env, directory

    def command(self, query, *options, memory=512):
        log = f"--event-log={self.directory / 'log'}"
        return [self.binary, "sql", f"--memory={memory}m", "--cores=2", log, *options, query]

    def attempt(self, query, *options, memory=512, env=None):
        usage = self.directory / "usage"
        command = [sys.executable, "-S", LAUNCHER, usage, *self.command(query, *options, memory=memory)]
        run = subprocess.run(command, capture_output=True, text=True, env=self.env | (env or {}), timeout=120)
        assert "panicked" not in run.stderr, run.stderr
        assert int(usage.read_text().split()[2]) <= memory << 20
        return run

    def run(self, query, *options, **settings):
        run = self.attempt(query, *options, **settings)
        assert run.returncode == 0, run.stderr
        return run

    def rows(self, query, table, *options, **settings):
        run = self.run(query, f"--table=t={table}", "--format=json", *options, **settings)
        return [tuple(json.loads(line).values()) for line in run.stdout.splitlines()]

    def ids(self, table, **settings):
        return [row[0] for row in self.rows("SELECT id FROM t ORDER BY id", table, **settings)]

    def error(self, query, *options, **settings):
        run = self.attempt(query, *options, **settings)
        assert run.returncode == 2, run.stderr
        return run.stderr

    def logged(self):
        return "".join(file.read_text() for file in self.directory.glob("log/**/*") if file.is_file())


def refusal(status, code, detail=""):
    return status, f'<?xml version="1.0"?>\n<Error><Code>{code}</Code>{detail}</Error>'.encode()


@contextmanager
def relay(bucket, interfere=lambda request: None):
    """Yields the environment that leads through it, and its requests, each as `METHOD /path?query`.

    `interfere` sees one request at a time, and may answer in the server's place with a status and a body.
    """
    requests, turn = [], threading.Lock()

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with turn:
                requests.append(f"{self.command} {self.path}")
                spoiled = interfere(requests[-1])
            if spoiled:
                return spoiled[0], [("Content-Length", len(spoiled[1]))], spoiled[1]
            server = http.client.HTTPConnection("127.0.0.1", bucket.port)
            server.request(self.command, self.path, body, dict(self.headers))
            answer = server.getresponse()
            content = answer.read()
            server.close()
            headers = [header for header in answer.getheaders() if header[0] != "Transfer-Encoding"]
            length = [("Content-Length", len(content))] if answer.chunked else []
            return answer.status, headers + length, content

        def do_GET(self):
            status, headers, content = self.answer()
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

        do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

        def handle(self):
            with suppress(ConnectionError):
                super().handle()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}"}, requests
        finally:
            server.shutdown()
