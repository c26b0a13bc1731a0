import re

import pytest

from rsic.errors import InputError, suggestion
from rsic.spec.loading import load_spec, load_specs
from rsic.spec.yaml_text import parse_overrides
from tests.helpers import ROOT

CLEAN = "name: a\ndataset: d\nloss: [pce, tce]\nlearning_rate: 0.001\nseed: 10\nearly_stopping: none\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *assignments):
        (tmp_path / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_spec(tmp_path / "job.yaml", parse_overrides(list(assignments)))

    return load


def test_gamma_multiplies_tce_alone_and_arguments_only_own_code(load):
    spec = load("dataset: d\nloss: [pce, tce, my.py:f]\ngamma: [0.1, 0.2]\nloss_args: {k: [1, 2]}")
    assert [(t.loss, t.gamma, t.loss_args) for t in spec.trials()] == [
        ("pce", None, {}),
        ("tce", 0.1, {}),
        ("tce", 0.2, {}),
        ("my.py:f", None, {"k": 1}),
        ("my.py:f", None, {"k": 2}),
    ]


def test_defaults_are_the_papers(load):
    spec = load("dataset: d")
    (trial,) = spec.trials()
    assert (spec.name, trial.epochs, trial.batch_size, trial.learning_rate) == ("job", 50, 64, 1e-4)
    assert (trial.embedding_size, trial.hidden_size, trial.precision) == (512, 512, "fp32")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("loss: [pce, tce]", "Loss: [PCE, Tce]"),
        CLEAN.replace("learning_rate: 0.001", "Learning-Rate: 1e-3"),
        CLEAN.replace("10", "010"),
        CLEAN.replace("none", "off"),
    ],
)
def test_other_spellings_give_the_same_spec(load, text):
    assert load(text) == load(CLEAN)


def test_overrides_are_yaml_and_may_be_dotted(load):
    spec = load(CLEAN, "gamma=[0.2, 0.3]", "loss_args.eps=1e-3", "dataset=a #1", "weights.resnet18=random")
    assert (spec.gamma, spec.loss_args, spec.dataset) == ([0.2, 0.3], {"eps": [0.001]}, "a #1")
    assert spec.weights == {"resnet18": "random"}
    assert spec.unused() == ["loss_args has no effect: no loss is a FILE.py:NAME."]


def test_one_weights_value_serves_every_backbone_even_after_an_override(load):
    spec = load("dataset: d\nweights: random\nbackbone: [vgg16, alexnet]", "weights.vgg16=v.pth")
    assert spec.weights == {"vgg16": "v.pth", "alexnet": "random"}


def test_paths_are_also_found_beside_the_spec(load, tmp_path):
    (tmp_path / "mine.py").touch()
    assert load("dataset: d\nloss: mine.py:f").loss == [f"{tmp_path}/mine.py:f"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gama: 0.1", 'gama: unknown key. Did you mean "gamma"?'),
        ("lr: 0.1", 'Did you mean "learning_rate"?'),
        ("gamma: 1", "gamma: 1 should be less than 1"),
        ("gamma: .nan", "finite"),
        ("gamma: 0,1", "Write decimals with a point"),
        ("model: lstm,soft", "FILE.py:NAME. Write a list as [a, b]."),
        ("beam_width: [1, 3]", "`rsic evaluate` scores it with another"),
        ("gamma: []", "gamma: [] is empty"),
        ("epochs: yes", "should be a number"),
        ("epochs:", "epochs: an empty value"),
        ("seed: [1, 1]", "lists a value twice"),
        ("loss: tcee", 'Did you mean "tce"?'),
        ("loss: ce", 'Did you mean "pce"?'),
        ("name: ../up", "must start with a letter"),
        ("dataset: e", 'line 2: "dataset" is set twice'),
        ("loss: [pce", "line 2"),
        ("seed:\xa01\nepochs: 2", "no-break space"),
        ("seed: " + "[" * 500, "nested deeper"),
        (f"seed: {list(range(200))}\nepochs: {list(range(1, 200))}", "more than 10,000 trials"),
        ("#" * 300_000, "larger than 256 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named(load, line, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        load(f"dataset: d\n{line}")
    assert "job.yaml" in str(caught.value)


def test_every_mistake_is_named_at_once(load):
    with pytest.raises(InputError, match=r"(?s)dataset: missing.*--set gamma: 2 .*epoch: unknown"):
        load("epoch: 3", "gamma=2")


@pytest.mark.parametrize("job", sorted((ROOT / "jobs").glob("*.yaml")), ids=lambda path: path.name)
def test_shipped_jobs_are_valid(job):
    spec = load_spec(job)
    assert spec.name == job.stem and spec.dataset.startswith("data/")
    assert [note for note in spec.unused() if "no effect" in note] == []


@pytest.mark.parametrize(
    ("key", "meant"),
    {
        **dict.fromkeys(("learnig_rate", "learningrate", "lr"), "learning_rate"),
        **dict.fromkeys(("epoch", "epocs", "num_epochs", "max_epochs"), "epochs"),
        **{"batchsize": "batch_size", "n_layers": "layers", "warmup": "warmup_epochs", "modle": "model"},
        "gpus": "gpus_per_trial",
        **dict.fromkeys(("wandb", "momentum", "device", "sampler", "crop", "test_size", "output", "folder")),
    }.items(),
)
def test_an_unknown_key_gets_a_suggestion_only_if_one_is_close(load, key, meant):
    with pytest.raises(InputError) as caught:
        load(f"dataset: d\n{key}: 1")
    assert (f'Did you mean "{meant}"?' if meant else "The keys are ") in str(caught.value)


def test_several_unknown_keys_list_the_known_ones_once_and_last(load):
    with pytest.raises(InputError) as caught:
        load("dataset: d\nwandb: 1\nmomentum: 2\nepoch: 3")
    *problems, known = str(caught.value).splitlines()[1:]
    assert len(problems) == 3 and "gamma" not in "".join(problems) and ", gamma, " in known


@pytest.mark.parametrize(
    ("word", "meant"),
    [("resnet81", "resnet18"), ("ResNet-50", "resnet50"), ("vgg", None), ("densenet", None), ("", None)],
)
def test_a_name_gets_a_suggestion_only_if_one_is_close(word, meant):
    names = ["resnet101", "resnet18", "resnet18d", "resnet50", "resnet51q", "alexnet"]
    assert suggestion(word, names) == (f' Did you mean "{meant}"?' if meant else "")


@pytest.mark.parametrize(
    ("given", "minutes"), [("none", None), ("None", None), (False, None), (None, None), (1.5, 1.5)]
)
def test_the_epochs_timeout_is_a_number_or_off(given, minutes):
    assert load_spec({"name": "a", "dataset": "d", "epoch_timeout_minutes": given}).epoch_timeout_minutes == minutes


RELATIVE = [
    ("dataset", "data/a", "data/a"),
    ("dataset", "[data/a, b]", "data/a"),
    ("dataset", "{a: {dataset: a, images: tiles}, b: b}", "tiles"),
    ("images", "tiles", "tiles"),
    ("bottom_up", "regions", "regions"),
    ("weights", "mine.pth", "mine.pth"),
    ("weights", "checkpoint", "checkpoint"),
    ("loss", "own.py:focal", "own.py"),
    ("model", "own.py:Gru", "own.py"),
    ("backbone", "own.py:net", "own.py"),
    ("backbone", "resnet18+models/clip", "models/clip"),
]


@pytest.mark.parametrize(("key", "value", "path"), RELATIVE)
def test_a_path_both_here_and_beside_the_spec_is_refused_unless_it_was_typed_here(
    tmp_path, monkeypatch, key, value, path
):
    monkeypatch.chdir(tmp_path)
    here, beside, job = tmp_path / path, tmp_path / "jobs" / path, tmp_path / "jobs/job.yaml"
    for each in (here, beside):
        each.mkdir(parents=True)
    settings = {"dataset": "d"} | ({"model": "updown", "backbone": "bottom_up"} if key == "bottom_up" else {})
    job.write_text("".join(f"{name}: {text}\n" for name, text in (settings | {key: value}).items()))
    for overrides in ({}, {"name": "data", "epochs": 2}):
        with pytest.raises(InputError, match=f"{re.escape(f'({here})')}.*{re.escape(f'({beside})')}"):
            load_specs(job, overrides)
    typed = load_specs(job, parse_overrides([f"{key}={value}"]))
    assert path in str(typed) and str(beside) not in str(typed)
    here.rmdir()
    assert str(beside) in str(load_specs(job))
    here.symlink_to(beside)
    assert load_specs(job) == typed


def test_an_override_of_one_dataset_does_not_choose_for_another(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("a", "b", "jobs/a", "jobs/b"):
        (tmp_path / folder).mkdir(parents=True)
    (job := tmp_path / "jobs/job.yaml").write_text("dataset: {a: a, b: b}")
    with pytest.raises(InputError, match="dataset: b is both"):
        load_specs(job, {"dataset.a": "a"})


@pytest.mark.parametrize("typed", ["1.10", "2021_06", "007", "1e3", "0x1F", "on", "No", "2021-06-01"])
def test_names_and_paths_stay_as_they_were_typed(tmp_path, typed):
    keys = f"name: {typed}\nsplit_by: {typed}\ncolumns: {{image: {typed}}}\nweights: {typed}\nsplit_seed: 1_0\n"
    (file := tmp_path / "spec.yaml").write_text(f"{keys}dataset: {typed}\nimages: {typed}\n")
    spec = load_spec(file)
    assert [spec.name, spec.dataset, spec.images, spec.split_by, *spec.columns["image"], *spec.weights.values()] == [
        typed
    ] * 6
    assert spec.split_seed == 10
    overrides = parse_overrides(
        [f"dataset={{{typed}: {{dataset: {typed}, split_seed: 1}}, b: x}}", f"columns.id={typed}"]
    )
    (name, first), _ = load_specs(file, overrides | {"images": "default"}).items()
    assert (name, first.dataset, first.split_seed, first.columns["id"]) == (typed.replace(".", "-"), typed, 1, [typed])
