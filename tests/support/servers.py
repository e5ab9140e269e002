"""An S3 server and a web server on loopback. Each notes what it sends."""

import logging
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch
from urllib.parse import unquote, urlsplit


@contextmanager
def _serving(server):
    thread = threading.Thread(target=server.serve_forever, args=[0.01], daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def s3_server(sent):
    """Yields a client. Until the end every s3:// URL leads here, and nothing asks a metadata service.

    `sent` gets the path and the size of each download.
    """
    from moto.server import create_backend_app
    from s3fs import S3FileSystem
    from werkzeug.serving import make_server

    app = create_backend_app("s3")

    @app.after_request
    def note(response):
        from flask import request

        if request.method == "GET" and not request.args and response.status_code < 300:
            sent.append((request.path, len(response.get_data())))
        return response

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with _serving(make_server("127.0.0.1", 0, app, threaded=True)) as url:
        settings = {
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }
        others = {
            name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "FSSPEC_"))
        }
        with (
            patch.dict(os.environ, others | settings, clear=True),
            patch.dict("fsspec.config.conf", clear=True),
        ):
            S3FileSystem.clear_instance_cache()
            yield S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
            S3FileSystem.clear_instance_cache()


@contextmanager
def web_server(root, sent, *, ranges=True, missing=404, lists=False, answer=lambda request: None):
    """Yields the URL of `root`. As on most hosts, its folders cannot be listed, unless it `lists` them.

    `answer` sees each request first, and may give a status and headers to answer with.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if reply := answer(self):
                self.send_response(reply[0])
                for header in {"Content-Length": "0", **dict(reply[1:])}.items():
                    self.send_header(*header)
                self.end_headers()
                return
            file = root / unquote(urlsplit(self.path).path).lstrip("/")
            if lists and file.is_dir():
                self._list(file)
                return
            if not file.is_file():
                self.send_error(missing)
                return
            data = whole = file.read_bytes()
            asked = ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
            self.send_response(206 if asked else 200)
            if asked:
                start = int(asked[1])
                data = whole[start : int(asked[2] or len(whole)) + 1]
                self.send_header("Content-Range", f"bytes {start}-{start + len(data) - 1}/{len(whole)}")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            if self.command == "GET":
                sent.append((self.path, len(data)))
                self.wfile.write(data)

        def _list(self, folder):
            if not urlsplit(self.path).path.endswith("/"):
                self.send_response(301)
                self.send_header("Location", f"{urlsplit(self.path).path}/")
                self.end_headers()
                return
            page = "".join(f'<a href="{child.name}">' for child in folder.iterdir()).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(page)))
            self.end_headers()
            self.wfile.write(page * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with _serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as url:
        yield url
