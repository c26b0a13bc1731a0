"""Nightly runs of a trained model with one seed. Trials train in this process, so no Ray starts."""

import shlex
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

import rsic
from rsic.nightly.records import NightlyRecords
from rsic.store import open_store
from tests.helpers import call_rsic, draw_dataset, read_json, tiny_spec, write_json, write_spec


@pytest.fixture
def posts(tmp_path, monkeypatch, no_ray):
    """What the webhook gets. Each look at the clock takes a second, or two runs would share a name."""
    seconds, posted = count(), []

    class Clock(datetime):
        @classmethod
        def now(cls, _zone):
            return datetime.now(UTC) + timedelta(seconds=next(seconds))

    def post(_session, _address, json, **_):
        posted.append(json)
        raise OSError

    monkeypatch.setattr("rsic.nightly.run.datetime", Clock)
    monkeypatch.setattr("requests.Session.post", post)
    monkeypatch.setenv("RSIC_WEBHOOK", "http://127.0.0.1/never-asked")
    monkeypatch.setattr("rsic.nightly.run.ADVISED_SEEDS", 2)
    monkeypatch.chdir(tmp_path)
    draw_dataset(tmp_path / "scenes", 20)
    return posted


def test_one_seed_is_inconclusive_until_its_command_is_pasted(posts, tmp_path):
    spec = tiny_spec("scenes", epochs=1)
    assert rsic.run_night(spec)["verdict"] == "inconclusive"
    done = call_rsic("nightly", write_spec(tmp_path, spec), "--set", "learning_rate=1e-9")
    record = read_json(tmp_path / "rsic-store/nightly/tiny/latest.json")
    (row,) = record["quality"]
    assert (done.exit_code, record["verdict"], row["verdict"], len(record["speed"])) == (0, "inconclusive", None, 2)
    page = (tmp_path / "rsic-store/nightly/tiny/trend.html").read_text().replace("&#39;", "'")
    for text in (done.stdout, posts[-1]["text"], page):
        assert f"({row['difference']:+z.3f}). No verdict: one seed" in text
        assert record["add_seeds"] in text.replace("&amp;", "&")

    train, accept = (shlex.split(command)[1:] for command in record["add_seeds"].split(" && "))
    assert call_rsic(*train).exit_code == 0 and posts[-1]["quality"][0]["reason"] == "the baseline has one seed"
    assert posts[-1]["add_seeds"].endswith(f"--accept --night {posts[-1]['run']}")
    assert call_rsic(*accept).exit_code == 0
    assert rsic.run_night(spec | {"seed": [0, 1], "learning_rate": 1e-9})["verdict"] == "passed"
    assert "--accept" not in rsic.run_night(spec)["add_seeds"], "the baseline has its seeds"


@pytest.mark.parametrize(
    ("seeds", "others", "verdict"), [(1, [], "inconclusive"), (1, ["it is slower."], "regressed"), (5, [], "regressed")]
)
def test_a_released_record_shows_no_verdict_from_one_seed(tmp_path, seeds, others, verdict):
    row = {"label": "a", "val_cider": 2.0, "baseline": 3.0, "difference": -1.0, "verdict": "regressed"}
    record = {"format": 1, "run": "b", "baseline": "a", "verdict": "regressed", "quality": [row], "notes": []}
    record |= {"reasons": ["validation CIDEr of a fell from 3.000 to 2.000 (p = 0.001).", *others]}
    record |= {"measures": {"val_cider": {"a": 2.0}, "seeds": seeds}}
    (tmp_path / "nightly/n").mkdir(parents=True)
    write_json(tmp_path / "nightly/n/latest.json", record)
    shown = NightlyRecords(open_store(tmp_path), "n").latest()
    assert shown["verdict"] == verdict and shown["reasons"] == (others if seeds == 1 else record["reasons"])
    assert shown["quality"][0]["verdict"] == (None if seeds == 1 else "regressed")
