"""A stand-in for Google Cloud Storage on loopback, which the real gcsfs and TensorStore talk to."""

import itertools
import json
import os
import re
import runpy
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

OFFLINE = Path(__file__).parent / "offline"
ROUTE = re.compile(r"(?:/upload|/download)?/storage/v1/b/([^/]+)(/o)?(?:/(.*))?")
NUMBERS = itertools.count(1)


class Storage(BaseHTTPRequestHandler):
    """The part of the JSON API that those clients use: flat names, generations, and no rename."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.bucket, listing, key = ROUTE.fullmatch(url.path).groups()
        with self.server.mutex:
            self.objects = self.server.buckets.get(self.bucket)
            if self.objects is None:
                reply = (403 if self.bucket == "forbidden" else 404), None
            elif self.command == "POST":
                reply = self.upload()
            elif key:
                reply = self.on_object(unquote(key))
            else:
                reply = 200, self.list() if listing else {"name": self.bucket}
        status, content, *headers = reply
        if content is None:
            error = {"error": {"code": status, "message": self.responses[status][0]}}
            content = error if status >= 400 else b""
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for header in [*headers, ("Content-Length", len(content))]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass

    def describe(self, key):
        generation, content = self.objects[key]
        times = dict.fromkeys(["timeCreated", "updated"], "2020-01-01T00:00:00.000Z")
        numbers = {"size": str(len(content)), "generation": str(generation), "metageneration": "1"}
        return {"kind": "storage#object", "bucket": self.bucket, "name": key, **numbers, **times}

    def list(self):
        prefix, start = self.query.get("prefix", ""), self.query.get("startOffset", "")
        items, prefixes = [], set()
        for key in sorted(self.objects):
            if key.startswith(prefix) and start <= key < self.query.get("endOffset", "\U0010ffff"):
                folder, slash, _ = key[len(prefix) :].partition("/")
                if slash and self.query.get("delimiter"):
                    prefixes.add(f"{prefix}{folder}/")
                else:
                    items.append(self.describe(key))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(prefixes)}

    def mismatched(self, key, query):
        generation = str(self.objects.get(key, [0])[0])
        return query.get("ifGenerationMatch", generation) != generation

    def on_object(self, key):
        if key not in self.objects:
            return 404, None
        generation, content = self.objects[key]
        if self.mismatched(key, self.query):
            return 412, None
        if self.query.get("ifGenerationNotMatch") == str(generation):
            return 304, None
        if self.command == "DELETE":
            del self.objects[key]
            return 204, None
        if self.query.get("alt") != "media":
            return 200, self.describe(key)
        headers = [("x-goog-generation", generation), ("x-goog-metageneration", 1)]
        if "Range" not in self.headers:
            return 200, content, *headers
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start = int(first) if first else max(0, len(content) - int(last))
        part = content[start : int(last) + 1 if first and last else None]
        span = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return (206, part, *headers, ("Content-Range", span)) if part else (416, None)

    def upload(self):
        query, content, uploads = self.query, self.body, self.server.uploads
        if "upload_id" in query:
            query, received = uploads[query["upload_id"]]
            received += content
            if self.headers.get("Content-Range", "").endswith("/*"):
                return 308, None, ("Range", f"bytes=0-{len(received) - 1}")
            content = bytes(received)
        elif query["uploadType"] == "resumable":
            uploads[number := str(next(NUMBERS))] = query | json.loads(content), bytearray()
            path = f"/upload/storage/v1/b/{self.bucket}/o?upload_id={number}"
            return 200, None, ("Location", f"http://{self.headers['Host']}{path}")
        elif query["uploadType"] == "multipart":
            parts = content.split(b"--" + self.headers.get_boundary().encode())
            about, content = (part.partition(b"\n\n")[2][:-1] for part in parts[1:3])
            query = query | json.loads(about)
        if self.mismatched(query["name"], query):
            return 412, None
        self.objects[query["name"]] = next(NUMBERS), content
        return 200, self.describe(query["name"])


@pytest.fixture(scope="session")
def storage_server():
    """The server. The settings stay for the session, since the clients keep them too."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Storage, bind_and_activate=False)
    server.request_queue_size = 256
    server.handle_error = lambda *_: None  # gcsfs races two requests, and hangs up on the slower.
    server.server_bind()
    server.server_activate()
    server.buckets, server.uploads, server.mutex = {}, {}, threading.Lock()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    os.environ.update(
        # gcsfs: anonymous, with no gRPC client, and no probe of a metadata server for telemetry.
        STORAGE_EMULATOR_HOST=endpoint,
        FSSPEC_GCS='{"token": "anon"}',
        GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
        GCSFS_NO_TELEMETRY="1",
        NO_GCE_CHECK="true",
        EPATH_USE_TF="false",
        # TensorStore: given this placeholder, it looks for no credentials and no metadata server.
        TENSORSTORE_GCS_HTTP_URL=endpoint,
        TENSORSTORE_GCS_BACKEND="gcs",
        GOOGLE_AUTH_TOKEN_FOR_TESTING="anonymous",
        no_proxy="127.0.0.1",
        PYTHONPATH=os.pathsep.join(filter(None, [str(OFFLINE), os.environ.get("PYTHONPATH")])),
    )
    gcsfs = pytest.importorskip("gcsfs")
    from fsspec import config

    config.set_conf_env(config.conf)
    runpy.run_path(str(OFFLINE / "sitecustomize.py"))
    assert gcsfs.GCSFileSystem is gcsfs.core.GCSFileSystem, "gcsfs was imported too early"
    yield server
    server.shutdown()


@pytest.fixture
def bucket(storage_server):
    """The URL of an empty bucket."""
    storage_server.buckets[name := f"bucket-{next(NUMBERS)}"] = {}
    return f"gs://{name}"


@pytest.fixture(params=["local", "bucket"])
def place(request, tmp_path):
    """An empty local folder, then an empty bucket."""
    return str(tmp_path) if request.param == "local" else request.getfixturevalue("bucket")
