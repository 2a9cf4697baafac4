"""Object stores on the loopback interface. Each is a process, since pyarrow holds the GIL in some requests."""

import json
import logging
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from urllib.parse import unquote

from werkzeug import Request, Response
from werkzeug.serving import make_server


@dataclass
class Server:
    address: str
    location: str = ""

    def put(self, path):
        connection = HTTPConnection(self.address)
        connection.request("PUT", path)
        assert connection.getresponse().status == 200
        connection.close()

    def fail(self, status, seconds):
        self.put(f"/outage?status={status}&seconds={seconds}")


@contextmanager
def serving(kind):
    with subprocess.Popen([sys.executable, "-P", __file__, kind], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(f"127.0.0.1:{int(process.stdout.readline())}")
        finally:
            process.kill()


class Outages:
    """Passes requests on, or answers them with an error."""

    def __init__(self, application):
        self.application = application
        self.status = 503
        self.until = 0.0

    def __call__(self, environ, start_response):
        request = Request(environ)
        if request.path == "/outage":
            self.status = int(request.args["status"])
            self.until = time.monotonic() + float(request.args["seconds"])
            return Response()(environ, start_response)
        if time.monotonic() >= self.until:
            return self.application(environ, start_response)
        request.get_data()
        return Response(status=self.status)(environ, start_response)


def _answer(content, status=200, **headers):
    return Response(json.dumps(content), status, headers, content_type="application/json")


class Gcs:
    """The part of Google Cloud Storage's JSON interface that pyarrow uses, for one bucket."""

    def __init__(self):
        self.objects = {}
        self.uploads = {}

    def __call__(self, environ, start_response):
        return self.respond(Request(environ))(environ, start_response)

    def about(self, name):
        return {"bucket": "lab", "name": name, "size": str(len(self.objects[name])), "generation": "1"}

    def respond(self, request):
        if request.path.startswith("/upload/"):
            return self.upload(request)
        _, is_object, name = unquote(request.path).partition("/o/")
        if not is_object:
            return self.listing(request.args) if request.path.endswith("/o") else _answer({"name": "lab"})
        if name not in self.objects:
            return _answer({"error": {"code": 404, "message": "No such object"}}, 404)
        if request.method == "DELETE":
            del self.objects[name]
            return Response(status=204)
        if request.args.get("alt") != "media":
            return _answer(self.about(name))
        size = len(self.objects[name])
        return Response(self.objects[name]).make_conditional(request, accept_ranges=True, complete_length=size)

    def listing(self, arguments):
        prefix = arguments.get("prefix", "")
        names = sorted(name for name in self.objects if name.startswith(prefix))
        deeper = [name for name in names if arguments.get("delimiter") and "/" in name.removeprefix(prefix)]
        folders = {prefix + name.removeprefix(prefix).partition("/")[0] + "/" for name in deeper}
        items = [self.about(name) for name in names if name not in deeper]
        return _answer({"items": items, "prefixes": sorted(folders)})

    def upload(self, request):
        if request.method == "POST":
            number = str(len(self.uploads))
            self.uploads[number] = request.args.get("name") or request.get_json()["name"], bytearray()
            return _answer({}, Location=f"{request.base_url}?upload_id={number}")
        name, content = self.uploads[request.args["upload_id"]]
        content += request.get_data()
        if request.headers["Content-Range"].endswith("/*"):
            return Response(status=308, headers={"Range": f"bytes=0-{len(content) - 1}"} if content else {})
        self.objects[name] = bytes(content)
        return _answer(self.about(name))


def _s3():
    from moto.server import create_backend_app

    return create_backend_app("s3")


if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, Outages(_s3() if sys.argv[1] == "s3" else Gcs()), threaded=True)
    print(server.port, flush=True)
    server.serve_forever()
