import re
import select
import signal
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import psutil
from playwright.sync_api import expect

import rsic
from rsic.jobs import Executor, Slots
from rsic.metrics.external import ExternalMetrics
from rsic.progress import Progress
from rsic.spec.loading import load_spec
from rsic.store import open_store
from rsic.store.lease import Lease
from rsic.sweep.planning import make_plan
from rsic.sweep.publisher import Publisher
from rsic.sweep.stages import Sweep
from tests.dashboard.serving import ask, serving
from tests.helpers import CPU, OWN, call_rsic, rsic_command


def test_a_page_follows_a_sweep_to_its_end(page, swept, store):
    changes = {"name": "live", "model": "lstm", "grid_size": "default", "loss": ["pce", f"{OWN}:useless", "nce"]}
    spec = load_spec(swept[0], changes | {"seed": 1, "early_stopping": "asha", "grace_epochs": 3})
    plan = make_plan(spec, open_store(store), Progress())
    (state := Sweep(plan)).extract(Executor(Progress(), CPU))

    def train(epochs):
        group = state.start_next(Slots(3))
        for _ in range(epochs):
            state.report(group.step(CPU))
        state.folder.write_status(state.status() | {"started": 0, "updated": 0})

    with serving(store) as url, ExternalMetrics(meteor=False, spice=False) as java:
        with Lease(plan.store, "live", print) as lease:
            lease.take()
            Publisher(state, java).begin()
            train(4)
            page.goto(url)
            expect(page.locator("tbody tr").first).to_contain_text("tiny_backbone pce")
            page.get_by_role("link", name="live").click()
            page.get_by_role("button", name="trial").click()
            train(3)
            train(1)
            rows = ["nce running .* 1/4", "pce leads complete .* 4/4", "useless stopped .* 3/4"]
            patterns = [re.compile(row.replace(" ", r"\s*"), re.DOTALL) for row in rows]
            expect(page.locator("#d1-trials tbody tr")).to_have_text(patterns, timeout=20_000)
            assert page.locator("figure:has-text('Validation CIDEr') .cross").count() == 1
        assert "was interrupted" in rsic.report("live", store, "md")
        rsic.train(spec, store, {"loss": "nce"})
        for captioning in (ended := Sweep(plan)).uncaptioned().values():
            captioning.step(CPU)
        Publisher(ended, java).publish()
        expect(page.locator(".summary")).to_contain_text("test images", timeout=20_000)
        assert page.faults == []
    expect(page.locator("#lost")).to_be_visible(timeout=20_000)
    page.goto("about:blank")


def test_without_the_token_every_address_gets_the_same_refusal(store, capfd):
    with serving(store) as url, serving(store) as other:
        bare, _, token = url.partition("?token=")
        wrong = [
            bare,
            f"{bare}?token=",
            url[:-1],
            f"{url}0",
            f"{bare}?token=%C3%A9%FF",
            f"{bare}?{urlsplit(other).query}",
        ]
        ((code, text),) = {ask(each, path) for each in wrong for path in ("/", "/runs/tiny", "/runs/absent")}
        assert code == 403 and "the full address that rsic dashboard printed" in text
        assert not any(secret in text for secret in ("tiny", str(store), token)) and len(token) >= 32
        assert ask(url, "/runs/tiny")[0] == ask(other, "/runs/tiny")[0] == 200
    assert capfd.readouterr() == ("", "")


@contextmanager
def tunnel(url):
    """The same address on another port, as `ssh -L` gives it."""

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as far, suppress(OSError):
                peer = {far: self.request, self.request: far}
                while data := (ready := select.select(list(peer), [], [])[0][0]).recv(65536):
                    peer[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/?{urlsplit(url).query}"
        finally:
            server.shutdown()


def test_links_and_updates_work_through_a_tunnel_and_leave_no_cookie(page, store):
    with serving(store) as url, tunnel(url) as forwarded:
        page.goto(forwarded)
        (store / "runs/later/logs").mkdir(parents=True)
        page.get_by_role("link", name="later").click(timeout=20_000)
        page.get_by_role("link", name="All runs").click()
        expect(page.get_by_role("link", name="tiny")).to_be_visible()
        assert page.url == forwarded and page.context.cookies() == []
        page.goto("about:blank")


def test_it_serves_pages_alone_and_changes_nothing(store):
    (store / "runs/cut").mkdir()
    (store / "runs/cut/results.json").write_text("{")
    (store / "runs/bare/logs").mkdir(parents=True)
    before = {path: path.stat().st_mtime_ns for path in store.rglob("*")}
    with serving(store) as url:
        assert "The worst cases" in ask(url, "/runs/tiny")[1] and "no results yet" in ask(url, "/runs/bare")[1]
        assert "unreadable" in ask(url, "/")[1] and "is damaged" in ask(url, "/runs/cut")[1]
        paths = ["/runs/tiny/results.json", "/runs/../trials", "/runs/%2e%2e", "/runs/", "/tiny"]
        assert {ask(url, path)[0] for path in paths} == {404}
        assert {ask(url, "/runs/tiny", method)[0] for method in ("POST", "PUT", "DELETE")} == {501}
        assert ask(url, "/", Host="elsewhere.example")[0] == 403 and ask(url, "/", Host="localhost:9")[0] == 200
        taken = call_rsic("dashboard", "--store", store, "--port", urlsplit(url).port)
        assert taken.exit_code == 2 and "is in use" in taken.stderr
    assert {path: path.stat().st_mtime_ns for path in store.rglob("*")} == before


def test_the_command_serves_a_bucket_on_loopback(swept, s3):
    local, bucket = open_store(swept[1]), open_store(s3)
    for name in ("results.json", "audit.json", "examples.json"):
        bucket.write(f"runs/tiny/{name}", local.read(f"runs/tiny/{name}"))
    with psutil.Popen(
        rsic_command("dashboard", "--store", s3, "--port", 0), stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = server.stdout.readline().split()[0]
            assert "The worst cases" in ask(url, "/runs/tiny")[1]
            assert {c.laddr.ip for c in server.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
        finally:
            server.send_signal(signal.SIGTERM)
        assert server.wait(30) == 0
