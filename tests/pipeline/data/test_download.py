import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from halrp.errors import InputError
from pipeline.data import download, published
from pipeline.data.download import Published, fetch, git_blob, on_hub, sha256
from pipeline.data.readers.parquet import has_rows
from tests.pipeline.data.files import write_hub

CONTENT = b"hello\n"
REVISION = "1" * 40
RIGHT = sha256(hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture
def server(monkeypatch):
    """Serves `content` under any path, after it has acted out each of `faults` in turn."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self, status, length):
            self.send_response(status)
            self.send_header("Content-Length", length)
            self.send_header("ETag", '"tag"')
            self.send_header("X-Repo-Commit", REVISION)
            self.end_headers()

        def do_HEAD(self):
            self.answer(200, len(server.content))

        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
            server.asked.append((self.path, start))
            fault = server.faults.pop(0) if server.faults else None
            if isinstance(fault, int):
                return self.answer(fault, 0)
            start = 0 if fault == "no ranges" else start
            body = server.content[start:]
            self.answer(206 if start else 200, len(body))
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        server.faults = []
        server.content = CONTENT
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setattr(download, "GITHUB", server.url)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("check", [RIGHT, git_blob("ce013625030ba8dba906f756967f9e9ca394464a")])
def test_a_file_is_downloaded_once(server, check):
    file = Published("set/file", f"{server.url}/file", check)
    assert [fetch(file, Path("root")).read_bytes() for _ in range(2)] == [CONTENT] * 2
    assert server.asked == [("/file", 0)]


@pytest.mark.parametrize(
    ("faults", "starts"), [([503, "cut", "cut"], [0, 0, 3, 4]), (["cut", "no ranges"], [0, 3]), ([429], [0, 0])]
)
def test_a_download_is_tried_again_and_resumed(server, faults, starts):
    server.faults = faults
    assert fetch(Published("file", f"{server.url}/file", RIGHT), Path("root")).read_bytes() == CONTENT
    assert [start for _, start in server.asked] == starts


def test_a_file_on_the_hub_comes_from_hf_endpoint_and_is_resumed(server, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.DOWNLOAD_CHUNK_SIZE", 1)
    server.faults = [503, "cut"]
    path = fetch(on_hub("owner/set", REVISION, "data/train.parquet", RIGHT), Path("root"))
    assert path.read_bytes() == CONTENT and [file for file in Path("root").rglob("*") if file.is_file()] == [path]
    assert server.asked == [(f"/datasets/owner/set/resolve/{REVISION}/data/train.parquet", at) for at in (0, 0, 3)]


@pytest.mark.parametrize(
    ("faults", "check", "cause"),
    [
        ([404], RIGHT, "404"),
        ([500] * 4, RIGHT, "500"),
        (["cut"] * 4, RIGHT, "IncompleteRead"),
        ([], sha256("0" * 64), "its sha256 is"),
        ([], git_blob("0" * 40), "its sha1 is"),
        ([], has_rows(3), "Parquet"),
    ],
)
def test_a_failure_leaves_nothing_and_says_where_the_file_goes(server, faults, check, cause):
    server.faults = list(faults)
    with pytest.raises(InputError, match=rf"(?s){cause}.*by hand and save it as root/set/file"):
        fetch(Published("set/file", f"{server.url}/file", check), Path("root"))
    assert not list(Path("root/set").iterdir()) and len(server.asked) == max(len(faults), 1)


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
    with pytest.raises(InputError, match=cause):
        getattr(published, source)(Path("root"))
    assert len(server.asked) == 1
