import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from halrp.errors import InputError
from pipeline.data import download, published
from pipeline.data.download import Published, fetch, git_blob, sha256
from pipeline.data.readers.parquet import has_rows
from tests.pipeline.data.files import write_hub

CONTENT = b"hello\n"
RIGHT = sha256(hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_response(404 if self.path == "/missing" else 200)
            self.send_header("Content-Length", len(server.content) + (self.path == "/cut"))
            self.end_headers()
            self.wfile.write(server.content)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.content, server.url = [], CONTENT, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("check", [RIGHT, git_blob("ce013625030ba8dba906f756967f9e9ca394464a")])
def test_a_file_is_downloaded_once(server, check):
    file = Published("set/file", f"{server.url}/file", check)
    assert [fetch(file, Path("root")).read_bytes() for _ in range(2)] == [CONTENT] * 2
    assert server.asked == ["/file"]


@pytest.mark.parametrize(
    ("name", "check", "cause"),
    [
        ("missing", RIGHT, "404"),
        ("cut", RIGHT, "IncompleteRead"),
        ("file", sha256("0" * 64), "its sha256 is"),
        ("file", git_blob("0" * 40), "its sha1 is"),
        ("file", has_rows(3), "Parquet"),
    ],
)
def test_a_failure_leaves_nothing_and_says_where_the_file_goes(server, name, check, cause):
    with pytest.raises(InputError, match=rf"(?s){cause}.*by hand and save it as root/set/file"):
        fetch(Published("set/file", f"{server.url}/{name}", check), Path("root"))
    assert not list(Path("root/set").iterdir())


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        *((name, "its sha256") for name in ("mnist", "fashion_mnist", "cifar10", "cifar100", "tiny_imagenet")),
        ("omniglot", "its sha256"),
        ("notmnist", "its sha1"),
        ("svhn", "it has 20 rows, not 73,257"),
    ],
)
def test_every_source_checks_what_it_downloads(server, monkeypatch, source, cause):
    write_hub("other", (32, 32, 3))
    server.content = Path("other/train-00000-of-00001.parquet").read_bytes()
    monkeypatch.setattr(download, "HUB", server.url)
    monkeypatch.setattr(download, "GITHUB", server.url)
    with pytest.raises(InputError, match=cause):
        getattr(published, source)(Path("root"))
    assert len(server.asked) == 1
