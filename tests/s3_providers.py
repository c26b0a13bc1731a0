"""A proxy before the real S3 server, which answers as other providers and other kinds of bucket do."""

import http.client
import os
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

DENIED = 403, "AccessDenied"
_FORWARDED = ("if-none-match", "range", "content-type", "x-amz-copy-source")


def r2(seconds):
    """One write to a key in so many seconds."""
    written = {}

    def rule(request):
        if request.command == "PUT":
            if time.monotonic() - written.get(request.path, -seconds) < seconds:
                return 429, "TooManyRequests"
            written[request.path] = time.monotonic()

    return rule


def b2(request):
    if request.command == "PUT" and "If-None-Match" in request.headers:
        return 501, "NotImplemented"


def gcs(request):
    del request.headers["If-None-Match"]


def open_imagery(request):
    """Whatever is named `public` or `paid` is someone else's. The user's own role may not read the first."""
    is_signed, pays = "Authorization" in request.headers, request.headers["x-amz-request-payer"] == "requester"
    is_read = request.command in ("GET", "HEAD")
    if "public" in request.path:
        return None if is_read and not is_signed else DENIED
    if "paid" in request.path:
        return (
            None if is_read and pays and "x-amz-request-payer" in request.headers.get("Authorization", "") else DENIED
        )
    return None if is_signed else DENIED


@contextmanager
def provider(rule):
    """Stands at AWS_ENDPOINT_URL. A rule gives a refusal's status and code, or None. Yields the refusals so far."""
    real, refusals = os.environ["AWS_ENDPOINT_URL"], []
    signer = S3SigV4Auth(
        Credentials(os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]), "s3", "us-east-1"
    )

    class Proxy(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if refusal := rule(self):
                refusals.append(refusal[0])
                error = f"<Error><Code>{refusal[1]}</Code><Message>refused</Message></Error>".encode()
                return self.answer(refusal[0], [("Content-Length", len(error))], error)
            kept = {name: value for name, value in self.headers.items() if name.lower() in _FORWARDED}
            signer.add_auth(request := AWSRequest(self.command, real + self.path, kept, body))
            with closing(http.client.HTTPConnection(real.removeprefix("http://"))) as server:
                server.request(self.command, self.path, body, dict(request.headers))
                data = (reply := server.getresponse()).read()
            if reply.chunked:
                del reply.headers["Transfer-Encoding"]
                reply.headers["Content-Length"] = str(len(data))
            self.answer(reply.status, reply.getheaders(), data)

        def answer(self, status, headers, data):
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else data)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        try:
            yield refusals
        finally:
            server.shutdown()
