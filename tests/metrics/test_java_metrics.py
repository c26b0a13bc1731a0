"""The real METEOR jar starts once for us and once as the oracle. Scripts named `java` play its failures, and SPICE."""

import os
import random
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from pycocoevalcap.meteor.meteor import Meteor as Oracle

from rsic.data.loading import read_dataset
from rsic.data.ptb import tokenize
from rsic.metrics import meteor, spice
from rsic.metrics.external import ExternalMetrics
from rsic.metrics.java import JavaError, packaged_file
from rsic.metrics.scores import Scorer, mean_scores
from rsic.store import open_store
from tests.helpers import need_java, read_json, real_data
from tests.oracle import as_tables

WORDS = tokenize("a the of it i house houses home road roads street near next to close big large café 3.5 two-way's")
CANDIDATES, REFERENCES = [("a", "road"), ("a", "house")], [[("a", "street")], [("a", "house")]]


def javas():
    return [child for child in psutil.Process().children(recursive=True) if child.name() == "java"]


@pytest.fixture(scope="module")
def jars(tmp_path_factory):
    """Ours runs in a Turkish locale with no UTF-8, where Java would otherwise misread accents and write 0,5."""
    need_java()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LC_ALL", "C.UTF-8")
        oracle = Oracle()
        patch.setenv("LC_ALL", "C")
        patch.setenv("_JAVA_OPTIONS", "-Duser.language=tr -Duser.country=TR -Dfile.encoding=US-ASCII")
        store, package = open_store(tmp_path_factory.mktemp("store")), set(packaged_file("meteor").rglob("*"))
        with ExternalMetrics(spice=False, store=store) as ours:
            ours.statistics("meteor", CANDIDATES, REFERENCES)
            patch.undo()
            yield SimpleNamespace(ours=ours, oracle=oracle, store=store)
            assert len(javas()) == 2, "one process serves every call"
    assert [process.pid for process in javas()] == [oracle.meteor_p.pid]
    assert set(packaged_file("meteor").rglob("*")) == package
    oracle.meteor_p.kill()
    oracle.meteor_p.wait()


def assert_equals_oracle(jars, candidates, references):
    corpus, each = jars.oracle.compute_score(*as_tables(candidates, references))
    run = Scorer(references, jars.ours).measure(candidates)
    assert run.score("meteor") == pytest.approx(corpus, abs=1e-9)
    np.testing.assert_allclose(run.per_image("meteor"), each, atol=1e-9)
    return corpus


@pytest.mark.parametrize("seed", range(3))
def test_meteor_equals_pycocoevalcap(jars, seed):
    chance = random.Random(seed)
    references = [[tuple(chance.choices(WORDS, k=chance.randint(1, 9))) for _ in range(3)] for _ in range(60)]
    candidates = [tuple(chance.choices(WORDS, k=chance.randint(1, 9))) for _ in references]
    candidates[:3] = references[0][1], (), ("unmatched",)
    assert 0.05 < assert_equals_oracle(jars, candidates, references) < 0.9


@pytest.mark.soak  # the test above compares with the same reference implementation
def test_meteor_gives_the_published_coco_score(jars):
    images = read_dataset(str(real_data("scoring/coco_fakecap_references.json"))).images
    texts = {row["image_id"]: row["caption"] for row in read_json(real_data("scoring/coco_fakecap_predictions.json"))}
    score = assert_equals_oracle(jars, [tokenize(texts[i.id]) for i in images], [i.captions for i in images])
    assert round(score, 3) == 0.195


def test_bars_are_text_and_no_separator(jars):
    def pair(*bars):
        return [("a", *bars, "big", "road"), ("a", "house")], [[("a", "road", *bars, "big")], [("the", "house")]]

    candidates, references = pair("|||")
    expected = jars.oracle.compute_score(*as_tables(*pair("|", "|", "|")))[1]
    np.testing.assert_allclose(Scorer(references, jars.ours).measure(candidates).per_image("meteor"), expected)


def test_stored_statistics_need_no_java(jars, monkeypatch):
    expected = jars.ours.statistics("meteor", CANDIDATES, REFERENCES)
    monkeypatch.setenv("PATH", "")
    assert (ExternalMetrics(store=jars.store).statistics("meteor", CANDIDATES, REFERENCES) == expected).all()
    with pytest.raises(JavaError, match="not on PATH"):
        ExternalMetrics(store=jars.store).statistics("meteor", CANDIDATES[::-1], REFERENCES)


def test_without_java_the_user_hears_at_once_and_the_score_is_null(monkeypatch):
    monkeypatch.setenv("PATH", "")
    java = ExternalMetrics(note=(notes := []).append)
    assert notes[0].startswith("METEOR will be null: Java is not on PATH. Install it with `apt install")
    scores = mean_scores([Scorer(REFERENCES, java).measure(CANDIDATES)])
    assert (scores["meteor"], scores["spice"], scores["rouge_l"]) == (None, None, 0.75)
    assert [note.partition(": ")[2] for note in notes] == [scores["meteor_reason"], scores["spice_reason"]]


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    def install(body, release="11.0.2"):
        script = tmp_path / "java"
        script.write_text(f"#!/bin/sh\n[ $1 = -version ] && echo 'openjdk version \"{release}\"' >&2 && exit\n{body}\n")
        script.chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return install


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("sleep 600", "no answer within 1 s"),
        ("echo java.lang.OutOfMemoryError >&2", "ended early (java.lang.OutOfMemoryError)"),
        ("echo Could not reserve enough space", "ended early (Could not reserve"),
        ("echo Could not reserve enough space; sleep 600", 'answered "Could not reserve'),
    ],
)
def test_a_jar_that_fails_costs_its_own_score_alone(fake_java, monkeypatch, body, reason):
    fake_java(body)
    monkeypatch.setattr(meteor, "TIMEOUT_SECONDS", 1 if "sleep" in body else 60)
    before = psutil.Process().children(recursive=True)
    with ExternalMetrics(spice=False, note=(notes := []).append) as java:
        scores = [mean_scores([Scorer(REFERENCES, java).measure(CANDIDATES)]) for _ in range(2)][1]
    assert scores["meteor"] is None and reason in scores["meteor_reason"] and scores["cider"] > 0
    assert len(notes) == 1 and psutil.Process().children(recursive=True) == before


def test_a_warning_of_java_does_not_cost_meteor(fake_java):
    counts = "3.0 3.0 1.0 1.0 2.0 2.0 1.0 1.0" + " 0.0" * 12 + " 1.0 3.0 3.0"  # an exact match of three words
    fake_java(
        f"echo '[0.001s][warning][pagesize] disabled'; while read -r _; do echo; echo 'GC 1.0'; echo {counts}; done"
    )
    with ExternalMetrics(spice=False) as java:
        assert Scorer(REFERENCES, java).measure(CANDIDATES).score("meteor") == pytest.approx(1)


def test_spice_names_what_it_lacks_and_reads_its_jars_output(fake_java, tmp_path, monkeypatch):
    monkeypatch.setattr(spice, "packaged_file", lambda name: tmp_path / name.rpartition("/")[2])
    assert "python -m pycocoevalcap.spice.get_stanford_models" in ExternalMetrics(meteor=False).reasons["spice"]
    for ending in ("", "-models"):
        (tmp_path / f"stanford-corenlp-3.6.0{ending}.jar").touch()
    fake_java("", release="17.0.1")
    assert "PATH has 17" in ExternalMetrics(meteor=False).reasons["spice"]

    (tmp_path / "jar.py").write_text(
        "import json, sys\n"
        "rows = json.load(open(sys.argv[4]))[::-1]\n"
        "rows = [{'image_id': r['image_id'], 'scores': {'All': {'f': float(r['test'] in r['refs'])}}} for r in rows]\n"
        "json.dump(rows, open(sys.argv[6], 'w'))\n"
    )
    fake_java(f'exec {sys.executable} {tmp_path}/jar.py "$@"', release="1.8.0_312")
    assert Scorer(REFERENCES, ExternalMetrics(meteor=False)).measure(CANDIDATES).per_image("spice").tolist() == [0, 1]


def test_spice_gives_the_published_coco_score():
    java = ExternalMetrics(meteor=False)
    if "spice" in java.reasons:
        pytest.skip(f"SPICE: {java.reasons['spice']}")
    images = read_dataset(str(real_data("scoring/coco_fakecap_references.json"))).images
    texts = {row["image_id"]: row["caption"] for row in read_json(real_data("scoring/coco_fakecap_predictions.json"))}
    run = Scorer([image.captions for image in images], java).measure([tokenize(texts[image.id]) for image in images])
    assert round(run.score("spice"), 3) == 0.133
