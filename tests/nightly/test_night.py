"""The real command. `consensus` on precomputed regions makes a night take seconds."""

import json
import os
import shutil
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

import rsic
from rsic.data.synthetic import draw_dataset
from rsic.errors import InputError
from rsic.store import open_store
from tests.benchmarks.measuring import Row
from tests.benchmarks.speed import record_of
from tests.cluster.browsing import browser_page
from tests.helpers import call_rsic, read_json, rsic_command, run_rsic, tiny_model_spec, wait_for, write_spec

SECRET = "planted-webhook-secret"


@pytest.fixture(scope="module")
def hook():
    posts = []

    class Listener(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(404 if "gone" in self.path else 204)
            self.end_headers()

        def log_message(self, *_):
            """It would print the secret where the command prints."""

    with HTTPServer(("127.0.0.1", 0), Listener) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}/{SECRET}", posts=posts)
        server.shutdown()


def write_regions(folder, are_telling):
    """Telling ones count the words of the image's captions."""
    for image in read_json(folder / "dataset.json")["images"]:
        counts = np.random.default_rng(image["imgid"]).random(64) * (0.01 if are_telling else 100)
        for word in (word for sentence in image["sentences"] for word in sentence["tokens"]):
            counts[sum(word.encode()) % 64] += 1
        np.savez(folder / f"{image['imgid']}.npz", feat=counts[None])


@pytest.fixture(scope="module")
def nights(tmp_path_factory, hook):
    """A sound night, one whose features have turned to noise, and one whose dataset is gone."""
    draw_dataset(data := (folder := tmp_path_factory.mktemp("nights")) / "data", 300)
    spec = tiny_model_spec(data, "consensus", backbone="bottom-up", bottom_up=str(data), weights={})
    command, done = ["nightly", write_spec(folder, spec), "--store", folder / "store"], []
    rows = [Row("<b>epoch</b>", 2.0, "script", 5.0, 0.6), Row("extraction", 1.0, "script", None, 0.9)]
    (folder / "bench.json").write_text(json.dumps(record_of(rows, {"memory, GiB": 3.5}, [1e11])))
    gone = ["--set", "dataset=<script>alert(1)</script>"]
    for are_telling, flags in ((True, ["--bench", folder / "bench.json"]), (False, []), (False, gone)):
        write_regions(data, are_telling)
        done.append(call_rsic(*command, *flags, env={"RSIC_WEBHOOK": hook.url, "RSIC_COMMIT": "abc123"}))
    ledger = folder / "store/nightly/tiny"
    records = [read_json(path) for path in sorted((ledger / "nights").iterdir())]
    return SimpleNamespace(
        spec=spec, store=folder / "store", ledger=ledger, done=done, records=records, command=command
    )


def test_the_verdict_is_in_the_exit_status_the_file_and_the_webhook(nights, hook):
    verdicts = ["passed", "regressed", "incomplete"]
    assert [done.exit_code for done in nights.done] == [0, 1, 2], nights.done
    assert [night["verdict"] for night in nights.records] == verdicts
    assert [post["text"].splitlines()[0] for post in hook.posts[:3]] == [f"rsic nightly tiny: {v}" for v in verdicts]
    first, second, third = nights.records
    assert read_json(nights.ledger / "latest.json") == third and "<script>" not in hook.posts[2]["text"]
    assert second["baseline"] == first["run"] and second["reasons"][0] in nights.done[1].stdout
    assert first["commit"] == "abc123" and first["versions"]["torch"] and first["hardware"]["processors"]


def test_each_night_trains_afresh_under_a_dated_name(nights):
    runs = [read_json(nights.store / "runs" / night["run"] / "results.json") for night in nights.records[:2]]
    assert all(run["name"].startswith("tiny-20") for run in runs) and len({run["salt"] for run in runs} - {""}) == 2


def test_each_night_trains_on_a_fixed_number_of_cores(nights):
    first = nights.records[0]
    spec = read_json(nights.store / "runs" / first["run"] / "results.json")["spec"]
    assert spec["cpus_per_trial"] == first["hardware"]["cpus_per_trial"] == 1


def test_a_killed_night_is_incomplete_wherever_it_shows(nights, hook, tmp_path, monkeypatch):
    ledger = shutil.copytree(nights.ledger, (store := tmp_path / "store") / "nightly/tiny")
    for later in sorted((ledger / "nights").iterdir())[1:]:
        later.unlink()
    (ledger / "latest.json").write_text(json.dumps(nights.records[0]))
    os.mkfifo(stall := tmp_path / "bench.json")  # it waits to read this, and so cannot end before it is killed
    command = [*nights.command[:2], "--store", store]
    with subprocess.Popen(rsic_command(*command, "--bench", stall)) as process:
        try:
            wait_for(lambda: "has not ended" in (ledger / "trend.html").read_text(), 120)
            assert call_rsic(*command, "--check").exit_code == 0
            assert rsic.runs(store) == []
        finally:
            process.kill()
    killed = read_json(max((ledger / "nights").iterdir()))
    assert (killed["verdict"], killed["ended"]) == ("incomplete", None)
    assert '<h1>tiny: <span class="incomplete">' in (ledger / "trend.html").read_text()
    with pytest.raises(InputError, match=f"{killed['run']} is unfinished"):
        rsic.accept_night(nights.spec, store)

    monkeypatch.setenv("RSIC_WEBHOOK", hook.url)
    before, checked = len(hook.posts), call_rsic(*command, "--check")
    assert checked.exit_code == 1 and "never ended" in checked.stdout
    wait_for(lambda: not killed["run"].endswith(time.strftime("%H%M%S", time.gmtime())), 5)  # or they share a name
    with pytest.raises(InputError, match="gone"):
        rsic.run_night(nights.spec, store, {"dataset": str(tmp_path / "gone")})
    told = [f"{killed['run']} started at" in post["text"] for post in hook.posts[before:]]
    assert told == [True, True, False] and rsic.check_nights(nights.spec, store)["is_recent"]


def test_the_trend_page_draws_each_night_and_keeps_text_as_text(nights):
    with browser_page() as page:
        page.goto((nights.ledger / "trend.html").as_uri())
        assert page.locator("h1").inner_text() == "tiny: incomplete" and page.locator("script").count() == 0
        assert "<script>alert(1)</script>" in page.locator("tr").nth(1).inner_text()
        chart = page.locator("figure").first
        passed, regressed = (chart.locator(f"g.{verdict}").bounding_box() for verdict in ("passed", "regressed"))
        assert regressed["x"] > passed["x"] and regressed["y"] > passed["y"] + 50
        titles = page.locator("figcaption").all_inner_texts()
        assert "Speed over the yardstick's (not judged): <b>epoch</b>" in titles
        assert "Share of the matrix-multiply rate (not judged): extraction" in titles


def test_a_night_keeps_the_benchmarks_file_whole(nights):
    kept = [night["bench"] for night in nights.records]
    assert kept == [read_json(nights.store.parent / "bench.json"), None, None] and kept[0]["rows"][0]["ratio"] == 2.5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "object"),
        ("a: 1", "Invalid JSON"),
        (None, "is a folder"),
        ('{"format": 2, "rows": []}', "format"),
        ('{"format": 1, "rows": [{}]}', "rows.0.work"),
    ],
)
def test_a_file_that_is_no_benchmark_is_refused_before_training(nights, tmp_path, text, cause):
    (tmp_path / "bench.json").write_text(text) if text else (tmp_path / "bench.json").mkdir()
    with pytest.raises(InputError, match=f"bench.json.*{cause}.*make bench"):
        rsic.run_night(nights.spec, tmp_path / "store", bench=tmp_path / "bench.json")
    assert not (tmp_path / "store/runs").exists()


def test_check_fails_when_no_night_is_recent_and_tells_no_secret(nights, hook, tmp_path):
    assert call_rsic(*nights.command, "--check").exit_code == 0
    late = run_rsic(*nights.command, "--check", "--hours=1e-9", env=os.environ | {"RSIC_WEBHOOK": f"{hook.url}/gone"})
    assert late.returncode == 1 and "did not take the verdict (404)" in late.stderr
    assert "no nightly run has ended" in hook.posts[-1]["text"]
    assert not rsic.check_nights(nights.spec, tmp_path)["is_recent"]
    said = [text for done in [*nights.done, late] for text in (done.stdout, done.stderr)]
    store = open_store(nights.store)
    assert not any(SECRET.encode() in data for data in [*map(str.encode, said), *map(store.read, store.names(""))])


@pytest.mark.parametrize("command", [rsic.run_night, rsic.check_nights])
def test_a_broken_spec_is_posted_too(nights, hook, monkeypatch, command):
    monkeypatch.setenv("RSIC_WEBHOOK", hook.url)
    hook.posts.clear()
    with pytest.raises(InputError):
        command(nights.spec, nights.store, {"epocs": 3})
    assert [(post["verdict"], "epocs" in post["text"]) for post in hook.posts] == [("incomplete", True)]


def test_only_a_finished_night_is_accepted_and_it_then_sets_the_bar(nights):
    with pytest.raises(InputError, match="is unfinished"):
        rsic.accept_night(nights.spec, nights.store)
    assert "It was regressed" in call_rsic(*nights.command, "--accept", "--night", nights.records[1]["run"]).stdout
    again = json.loads(call_rsic(*nights.command, "--json").stdout)
    assert (again["verdict"], again["baseline"]) == ("passed", nights.records[1]["run"])
