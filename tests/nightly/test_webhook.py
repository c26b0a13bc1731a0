import json
import logging
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
import urllib3.util.retry

from rsic.nightly import webhook

SECRET = "planted-webhook-secret"
VERDICT = {"name": "ucm", "verdict": "regressed", "reasons": ["CIDEr fell."]}
HANG_UP = None


@pytest.fixture
def post_to(monkeypatch, caplog):
    """Post to a server that gives these answers in turn. The pauses are recorded, and not waited out."""
    seen = SimpleNamespace(posts=[], pauses=[], notes=[])
    monkeypatch.setattr(urllib3.util.retry, "time", SimpleNamespace(sleep=seen.pauses.append))
    caplog.set_level(logging.DEBUG)

    def post(*answers):
        with serving(list(answers), seen.posts) as port:
            monkeypatch.setenv("RSIC_WEBHOOK", f"http://127.0.0.1:{port}/{SECRET}")
            webhook.post(VERDICT, seen.notes.append)
        assert SECRET not in caplog.text + "".join(seen.notes)
        return seen

    return post


@contextmanager
def serving(answers, posts):
    class Listener(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if (answer := answers.pop(0)) is not HANG_UP:
                status, _, seconds = str(answer).partition(" after ")
                self.send_response_only(int(status))
                self.send_header("Retry-After", seconds or "0")
                self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Listener) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def test_a_verdict_outlasts_a_rate_limit_a_server_error_and_a_lost_connection(post_to):
    seen = post_to("429 after 7", 502, HANG_UP, "429 after 3600", 200)
    assert seen.posts == [VERDICT | {"text": "rsic nightly ucm: regressed\nCIDEr fell."}] * 5
    assert (seen.pauses, seen.notes) == ([7, 4, 8, 30], [])


@pytest.mark.parametrize(
    ("answer", "tries", "cause"), [(503, 5, "503"), (HANG_UP, 5, "ConnectionError"), (404, 1, "404")]
)
def test_a_post_that_keeps_failing_gets_one_note(post_to, answer, tries, cause):
    seen = post_to(*[answer] * 9)
    assert len(seen.posts) == tries
    assert seen.notes == [f"the verdict could not be posted to the webhook ({cause}). Check RSIC_WEBHOOK."]


@pytest.mark.parametrize("address", [f"http://127.0.0.1:port/{SECRET}", f"http://[/{SECRET}", f"https:///{SECRET}"])
def test_a_malformed_address_is_not_repeated(monkeypatch, address):
    monkeypatch.setenv("RSIC_WEBHOOK", address)
    webhook.post(VERDICT, (notes := []).append)
    assert len(notes) == 1 and SECRET not in notes[0]
