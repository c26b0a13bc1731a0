import csv
import re

import pytest

from rsic.errors import InputError
from rsic.spec.loading import load_spec
from rsic.spec.registry import RECIPES
from tests.helpers import ROOT, real_data

MIXED = "the models share one vocabulary and beam, so for nic, min_word_count is 1 (not 5) and beam_width is 1 (not 4)."


def spec_of(**settings):
    return load_spec({"name": "a", "dataset": "d"} | settings)


def test_each_model_has_its_papers_defaults():
    soft, retrieval = spec_of(model=["soft", "retrieval"]).trials()
    assert (soft.epochs, soft.batch_size, soft.learning_rate, soft.features, soft.layers) == (
        50,
        64,
        1e-4,
        "grid",
        None,
    )
    assert (retrieval.epochs, retrieval.batch_size, retrieval.learning_rate, retrieval.dropout) == (10, 80, 5e-4, 0.1)
    assert (retrieval.hidden_size, retrieval.heads, retrieval.layers, retrieval.feed_forward_size) == (512, 8, 6, 2048)


@pytest.mark.parametrize(
    ("models", "count", "width"),
    [(["retrieval", "nic", "consensus"], 5, 4), (["retrieval", "lstm"], 1, 1), (["consensus"], 1, 1)],
)
def test_a_sweep_has_one_vocabulary_and_beam(models, count, width):
    spec = spec_of(model=models)
    assert ({trial.min_word_count for trial in spec.trials()}, spec.beam_width) == ({count}, width)


def test_a_setting_multiplies_only_the_models_that_use_it_and_says_so():
    spec = spec_of(model=["consensus", "lstm", "nic"], plugin=["none", "vt"], layers=[1, 2], seed=[0, 1])
    firsts = [(t.model, t.plugin, t.layers, t.features) for t in spec.trials() if not t.seed]
    assert firsts == [
        ("consensus", "none", None, "pooled"),
        ("lstm", "none", None, "pooled"),
        ("nic", "none", None, "pooled"),
        ("nic", "vt", 1, "grid"),
        ("nic", "vt", 2, "grid"),
    ]
    assert len(spec.trials()) == 9
    assert spec.unused() == ["these settings do not apply to consensus, lstm: plugin vt; layers.", MIXED]


def test_the_preset_changes_defaults_and_never_what_is_given():
    (trial,) = spec_of(model="transformer", preset="small", layers=5).trials()
    assert (trial.layers, trial.hidden_size, trial.grid_size) == (5, 128, 3)


def test_scst_brings_one_first_stage_that_exclude_cannot_take_away():
    spec = spec_of(
        scst=["beam", "sample"], scst_epochs=[1, 2], exclude=[{"scst": "none"}, {"scst": "Sample", "scst_epochs": 2}]
    )
    first, *later = spec.trials()
    assert [(t.scst, t.scst_epochs) for t in later] == [("beam", 1), ("beam", 2), ("sample", 1)]
    assert [trial.first_stage for trial in later] == [first] * 3 and [first] == spec_of().trials()


@pytest.mark.parametrize("model", RECIPES)
def test_a_stored_spec_reads_back_the_same(model):
    spec = spec_of(model=model)
    assert load_spec(spec.model_dump()).trials() == spec.trials() == load_spec(spec).trials()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"plugin": "v"}, "lstm takes no plug-in (these models do: nic, adaptive, updown)"),
        ({"plugin": ["none", "vt"]}, "plugin: vt cannot be used"),
        ({"model": ["nic", "lstm"], "plugin": "v"}, "list both: plugin: [none, v]"),
        ({"model": "soft", "features": "pooled"}, "soft attends over a grid or regions"),
        ({"model": "nic", "plugin": "v", "features": "pooled"}, "a plug-in attends over a grid"),
        ({"features": "grid"}, "lstm reads only pooled features"),
        ({"model": "updown", "features": "regions"}, "regions come from the backbones faster-rcnn and bottom-up"),
        ({"model": "updown", "backbone": "faster-rcnn", "grid_size": 3}, "grid_size: updown"),
        ({"model": "retrieval", "hidden_size": 100}, "heads: 8 does not divide hidden_size 100"),
        ({"model": "nic", "plugin": "v", "heads": 7}, "heads: 7 does not divide hidden_size 512"),
        ({"model": "nic", "heads": 4}, "heads: nic with plugin none"),
        ({"model": "transformer", "search": "approximate"}, "search: transformer"),
        ({"model": "transformer", "embedding_size": 64}, "embedding_size: transformer"),
        ({"dropout": 0.5}, "dropout: lstm"),
        ({"model": "fc-att", "backbone": "faster-rcnn"}, "this backbone has none"),
        ({"model": "sm-att", "adapt_epochs": 2}, "would not match the fine-tuned backbone"),
        ({"backbone": "faster-rcnn", "adapt_epochs": 2}, "faster-rcnn cannot be fine-tuned"),
        ({"backbone": "bottom-up"}, "Add bottom_up: FOLDER"),
        ({"model": "consensus", "loss": "tce"}, "loss: consensus"),
        ({"model": "consensus", "scst": "beam"}, "not trained by gradient descent"),
        ({"model": "consensus", "beam_width": 3}, "beam_width: consensus has no such setting"),
        ({"scst": "sample", "scst_captions": 1}, "scst_captions: 1 should be greater than or equal to 2"),
        ({"temperature": 1, "beam_width": 2}, "sampling uses no beam"),
        ({"rerank": "consensus"}, "Set beam_width to 2 or more"),
        ({"model": "updwon"}, 'Did you mean "updown"?'),
        ({"exclude": {"modle": "lstm"}}, 'Did you mean "model"?'),
        ({"exclude": {"model": "lstm"}}, "it leaves no trial"),
    ],
    ids=lambda value: str(value)[:60],
)
def test_an_unsupported_setting_is_refused(settings, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        spec_of(**settings)
    assert len(str(caught.value).splitlines()) == 2


@pytest.mark.parametrize("table", "1234")
def test_zhaos_jobs_hold_the_published_rows(table):
    with (real_data("").parent / "published.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if (row["source"], row["table"]) == ("zhao-2020", table)]
    published = {(row["method"].removesuffix(" (beam 1)"), row["backbone"], row["stage"]) for row in rows}

    def as_published(trial):
        method = {"transformer": "transformer+V", "retrieval": "transformer+VT"}.get(trial.model, trial.model)
        backbone = {"bottom-up": "faster-rcnn", "resnet101": "resnet"}.get(trial.backbone, trial.backbone)
        return (
            method + f"+{trial.plugin.upper()}" * (trial.plugin != "none"),
            backbone,
            "xe" if trial.scst == "none" else "scst",
        )

    trials = load_spec(ROOT / f"jobs/zhao-2020-{table}.yaml").trials()
    assert {as_published(trial) for trial in trials if table != "3" or trial.first_stage} == published


def test_set_resets_a_key_to_its_default():
    spec = load_spec(ROOT / "jobs/ucm-tce.yaml", {"model": "consensus", "loss": "default", "Epochs": "Default"})
    assert [trial.backbone for trial in spec.trials()] == ["resnet18", "resnet50"]
    with pytest.raises(InputError, match="epoks: unknown key"):
        load_spec(ROOT / "jobs/ucm-tce.yaml", {"epoks": "default"})


def test_a_decoding_setting_that_one_model_ignores_gets_a_note():
    assert spec_of(model=["consensus", "lstm"], temperature=1).unused() == [
        "these settings do not apply to consensus: temperature."
    ]
