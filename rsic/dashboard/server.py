"""A read-only server on loopback, which builds each run's page from the store on every request.

Every user of a machine can reach its loopback, so each address carries a token. The token is not a cookie, because a
browser sends cookies to every port of the host, and so to other users' servers.
"""

import errno
import hashlib
import re
import secrets
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote

from rsic.dashboard.comparison import comparison_page
from rsic.dashboard.listing import sections_of
from rsic.errors import InputError, RsicError, explain
from rsic.nightly.records import NightlyRecords, benchmark_names
from rsic.reporting.contents import report_of_run
from rsic.reporting.pages import render, report_page
from rsic.reporting.reports import reading_run
from rsic.reporting.view import read_trial
from rsic.store import Json, Store
from rsic.store.runs import RunFolder
from rsic.sweep.status import run_names, status

HOST = "127.0.0.1"
REMEMBERED_TRIALS = 10_000

# Against DNS rebinding: another site could point its own name at this address, and its scripts could read the pages.
_OWN_NAMES = (HOST, "localhost")
# Pages escape users' text, so this matches only rsic's own links.
_OWN_LINK = re.compile(r'<a [^<>]*?href="/[^"#]*')
_NO_TOKEN = (
    "This address lacks the dashboard's token. Open the full address that rsic dashboard printed, with its ?token=. "
    "The token is new at each start. Through an SSH tunnel, change only the port."
)


class Dashboard(ThreadingHTTPServer):
    def __init__(self, store: Store, port: int) -> None:
        self.store, self._token = store, secrets.token_hex(24)
        # A trial's file is read again only when it has a new epoch.
        self._read_trial = lru_cache(REMEMBERED_TRIALS)(read_trial)
        self._ended: dict[str, Json] = {}
        try:
            super().__init__((HOST, port), _Handler)
        except OSError as error:
            cause = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be opened ({error.strerror})"
            raise InputError(f"port {port} {cause}. Give another with --port, or 0 for any free one.") from error

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.server_port}/?token={self._token}"

    def answer(self, address: str) -> tuple[HTTPStatus, str]:
        path, _, query = address.partition("?")
        fields = parse_qs(query)
        if not secrets.compare_digest(fields.get("token", [""])[0].encode(), self._token.encode()):
            return HTTPStatus.FORBIDDEN, render("message.html", message=_NO_TOKEN)
        try:
            code, page = self._page(unquote(path), fields)
        except RsicError as error:
            is_refusal = path == "/compare" and isinstance(error, InputError)
            code = HTTPStatus.BAD_REQUEST if is_refusal else HTTPStatus.INTERNAL_SERVER_ERROR
            page = render("message.html", message=explain(error))
        return code, _OWN_LINK.sub(rf"\g<0>?token={self._token}", page)

    def _page(self, path: str, fields: dict[str, list[str]]) -> tuple[HTTPStatus, str]:
        store, (kind, _, name) = self.store, path.strip("/").partition("/")
        if path == "/":
            sections = sections_of(store, self._read_record)
            return HTTPStatus.OK, render("runs.html", store=store.address(), sections=sections, token=self._token)
        names = run_names(store)
        if kind == "runs" and name in names:
            live = status(name, store.address())
            with reading_run(folder := RunFolder(store, name)):
                return HTTPStatus.OK, report_page(report_of_run(folder, live, self._read_trial), live)
        if kind == "nightly" and name in benchmark_names(store):
            with store.checking(f"nightly/{name}"):
                return HTTPStatus.OK, NightlyRecords(store, name).trend_page(served=names)
        if path == "/compare" and set(runs := fields.get("run", [])) <= set(names):
            with reading_run(RunFolder(store, "")):
                return HTTPStatus.OK, comparison_page(store, runs, fields.get("label", []), self._token)
        return HTTPStatus.NOT_FOUND, render("message.html", message="The store has no such run.")

    def _read_record(self, records: NightlyRecords, run: str) -> Json | None:
        """The record of a nightly run does not change once the run has ended."""
        if not (record := self._ended.get(run)) and (record := records.read(run)) and record["ended"]:
            self._ended[run] = record
        return record


class _Handler(BaseHTTPRequestHandler):
    server: Dashboard

    def do_GET(self) -> None:
        if self.headers.get("Host", "").partition(":")[0].lower() not in _OWN_NAMES:
            self.send_error(HTTPStatus.FORBIDDEN, f"Ask for {' or '.join(_OWN_NAMES)}")
            return
        code, page = self.server.answer(self.path)
        body = page.encode()
        tag = f'"{hashlib.sha256(body).hexdigest()[:16]}"'
        is_known = self.headers.get("If-None-Match") == tag
        with suppress(ConnectionError):  # the tab was closed
            self.send_response(HTTPStatus.NOT_MODIFIED if is_known else code)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Cache-Control", "private, no-cache")
            self.send_header("Referrer-Policy", "no-referrer")
            self.send_header("ETag", tag)
            self.end_headers()
            self.wfile.write(b"" if is_known else body)

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing: each open page polls every few seconds, and its address contains the token."""
