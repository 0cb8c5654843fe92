import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from engine.data.datasets import download


@pytest.fixture
def own_data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("NGIL_DATA_DIR", str(tmp_path / "data"))
    return tmp_path / "data"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(name := self.path.lstrip("/"))
        content = self.server.files.get(name)
        if self.server.faults:
            self.server.faults.pop(0)(self, content)
        elif content is None:
            self.send_error(404)
        else:
            self.reply(content, len(content))

    def reply(self, content, length=None):
        self.send_response(200)
        if length is not None:
            self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(own_data_dir, monkeypatch):
    """The mirror, on this machine. It serves `files`, after one of `faults` for each request."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as serving:
        serving.files, serving.faults, serving.asked = {}, [], []
        threading.Thread(target=serving.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("NGIL_DATA_MIRROR", f"http://127.0.0.1:{serving.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(download, "PAUSES", (0, 0))
        yield serving
        serving.shutdown()


@pytest.fixture
def read_only():
    @contextmanager
    def protected(folder):
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o555)
        # Permissions do not bind root.
        if is_root := os.geteuid() == 0:
            os.seteuid(65534)
        try:
            yield
        finally:
            if is_root:
                os.seteuid(0)
            folder.chmod(0o755)

    return protected
