"""The real command. `consensus` on precomputed regions makes a nightly run take seconds."""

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
from rsic.errors import InputError
from rsic.store import open_store
from tests.benchmarks.measuring import Row
from tests.benchmarks.speed import record_of
from tests.cluster.browsing import browser_page
from tests.helpers import (
    call_rsic,
    draw_dataset,
    read_json,
    rsic_command,
    run_rsic,
    tiny_model_spec,
    wait_for,
    write_spec,
)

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
def nightly(tmp_path_factory, hook):
    """A good nightly run, one whose features have turned to noise, and one whose dataset is gone."""
    draw_dataset(data := (folder := tmp_path_factory.mktemp("nights")) / "data", 300)
    spec = tiny_model_spec(data, "consensus", backbone="bottom-up", bottom_up=str(data), weights={})
    command, done = ["nightly", write_spec(folder, spec), "--store", folder / "store"], []
    rows = [Row("<b>epoch</b>", 2.0, "script", 5.0, 0.6), Row("extraction", 1.0, "script", None, 0.9)]
    (folder / "bench.json").write_text(json.dumps(record_of(rows, {"memory, GiB": 3.5}, [1e11])))
    gone = ["--set", "dataset=<script>alert(1)</script>"]
    for are_telling, flags in ((True, ["--bench", folder / "bench.json"]), (False, []), (False, gone)):
        write_regions(data, are_telling)
        done.append(call_rsic(*command, *flags, env={"RSIC_WEBHOOK": hook.url, "RSIC_COMMIT": "abc123"}))
    records_folder = folder / "store/nightly/tiny"
    records = [read_json(path) for path in sorted((records_folder / "nights").iterdir())]
    return SimpleNamespace(
        spec=spec, store=folder / "store", records_folder=records_folder, done=done, records=records, command=command
    )


def test_the_verdict_is_in_the_exit_status_the_file_and_the_webhook(nightly, hook):
    verdicts = ["passed", "regressed", "incomplete"]
    assert [done.exit_code for done in nightly.done] == [0, 1, 2], nightly.done
    assert [record["verdict"] for record in nightly.records] == verdicts
    assert [post["text"].splitlines()[0] for post in hook.posts[:3]] == [f"rsic nightly tiny: {v}" for v in verdicts]
    first, second, third = nightly.records
    assert read_json(nightly.records_folder / "latest.json") == third and "<script>" not in hook.posts[2]["text"]
    assert second["baseline"] == first["run"] and second["reasons"][0] in nightly.done[1].stdout
    assert first["commit"] == "abc123" and first["versions"]["torch"] and first["hardware"]["processors"]


def test_each_nightly_run_trains_afresh_under_a_dated_name(nightly):
    runs = [read_json(nightly.store / "runs" / record["run"] / "results.json") for record in nightly.records[:2]]
    assert all(run["name"].startswith("tiny-20") for run in runs) and len({run["salt"] for run in runs} - {""}) == 2


def test_each_nightly_run_trains_on_a_fixed_number_of_cores(nightly):
    first = nightly.records[0]
    spec = read_json(nightly.store / "runs" / first["run"] / "results.json")["spec"]
    assert spec["cpus_per_trial"] == first["hardware"]["cpus_per_trial"] == 1


def test_a_killed_nightly_run_is_incomplete_wherever_it_shows(nightly, hook, tmp_path, monkeypatch):
    records_folder = shutil.copytree(nightly.records_folder, (store := tmp_path / "store") / "nightly/tiny")
    for later in sorted((records_folder / "nights").iterdir())[1:]:
        later.unlink()
    (records_folder / "latest.json").write_text(json.dumps(nightly.records[0]))
    os.mkfifo(stall := tmp_path / "bench.json")  # it waits to read this, and so cannot end before it is killed
    command = [*nightly.command[:2], "--store", store]
    with subprocess.Popen(rsic_command(*command, "--bench", stall)) as process:
        try:
            wait_for(lambda: "has not ended" in (records_folder / "trend.html").read_text(), 120)
            assert call_rsic(*command, "--check").exit_code == 0
            assert rsic.runs(store) == []
        finally:
            process.kill()
    killed = read_json(max((records_folder / "nights").iterdir()))
    assert (killed["verdict"], killed["ended"]) == ("incomplete", None)
    assert '<h1>tiny: <span class="incomplete">' in (records_folder / "trend.html").read_text()
    with pytest.raises(InputError, match=f"{killed['run']} is unfinished"):
        rsic.accept_night(nightly.spec, store)

    monkeypatch.setenv("RSIC_WEBHOOK", hook.url)
    before, checked = len(hook.posts), call_rsic(*command, "--check")
    assert checked.exit_code == 1 and "never ended" in checked.stdout
    wait_for(lambda: not killed["run"].endswith(time.strftime("%H%M%S", time.gmtime())), 5)  # or they share a name
    with pytest.raises(InputError, match="gone"):
        rsic.run_night(nightly.spec, store, {"dataset": str(tmp_path / "gone")})
    told = [f"{killed['run']} started at" in post["text"] for post in hook.posts[before:]]
    assert told == [True, True, False] and rsic.check_nights(nightly.spec, store)["is_recent"]


def test_the_trend_page_draws_each_nightly_run_and_keeps_text_as_text(nightly):
    with browser_page() as page:
        page.goto((nightly.records_folder / "trend.html").as_uri())
        assert page.locator("h1").inner_text() == "tiny: incomplete" and page.locator("script").count() == 0
        assert "<script>alert(1)</script>" in page.locator("tr").nth(1).inner_text()
        chart = page.locator("figure").first
        first, regressed = (chart.locator(f"g.{verdict}").bounding_box() for verdict in ("inconclusive", "regressed"))
        assert regressed["x"] > first["x"] and regressed["y"] > first["y"] + 50
        titles = page.locator("figcaption").all_inner_texts()
        assert "Speedup over the reference implementation (no verdict): <b>epoch</b>" in titles
        assert "Share of peak matmul throughput (no verdict): extraction" in titles


def test_a_nightly_run_keeps_the_benchmarks_file_whole(nightly):
    kept = [record["bench"] for record in nightly.records]
    assert kept == [read_json(nightly.store.parent / "bench.json"), None, None] and kept[0]["rows"][0]["ratio"] == 2.5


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
def test_a_file_that_is_no_benchmark_is_refused_before_training(nightly, tmp_path, text, cause):
    (tmp_path / "bench.json").write_text(text) if text else (tmp_path / "bench.json").mkdir()
    with pytest.raises(InputError, match=f"bench.json.*{cause}.*make bench"):
        rsic.run_night(nightly.spec, tmp_path / "store", bench=tmp_path / "bench.json")
    assert not (tmp_path / "store/runs").exists()


def test_check_fails_when_no_nightly_run_is_recent_and_tells_no_secret(nightly, hook, tmp_path):
    assert call_rsic(*nightly.command, "--check").exit_code == 0
    late = run_rsic(*nightly.command, "--check", "--hours=1e-9", env=os.environ | {"RSIC_WEBHOOK": f"{hook.url}/gone"})
    assert late.returncode == 1 and "could not be posted to the webhook (404)" in late.stderr
    assert "no nightly run has ended" in hook.posts[-1]["text"]
    assert not rsic.check_nights(nightly.spec, tmp_path)["is_recent"]
    said = [text for done in [*nightly.done, late] for text in (done.stdout, done.stderr)]
    store = open_store(nightly.store)
    assert not any(SECRET.encode() in data for data in [*map(str.encode, said), *map(store.read, store.names(""))])


@pytest.mark.parametrize("command", [rsic.run_night, rsic.check_nights])
def test_a_broken_spec_is_posted_too(nightly, hook, monkeypatch, command):
    monkeypatch.setenv("RSIC_WEBHOOK", hook.url)
    hook.posts.clear()
    with pytest.raises(InputError):
        command(nightly.spec, nightly.store, {"epocs": 3})
    assert [(post["verdict"], "epocs" in post["text"]) for post in hook.posts] == [("incomplete", True)]


def test_only_a_finished_nightly_run_is_accepted_and_it_then_sets_the_bar(nightly):
    with pytest.raises(InputError, match="is unfinished"):
        rsic.accept_night(nightly.spec, nightly.store)
    accepted = call_rsic(*nightly.command, "--accept", "--night", nightly.records[1]["run"])
    assert "Its verdict was regressed" in accepted.stdout
    again = json.loads(call_rsic(*nightly.command, "--json").stdout)
    assert (again["verdict"], again["baseline"]) == ("passed", nightly.records[1]["run"])
