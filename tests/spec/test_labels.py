import pytest

from rsic.spec.expansion import Labels
from rsic.spec.loading import load_spec


@pytest.mark.parametrize(
    ("settings", "labels"),
    [
        ({"model": "updown", "plugin": "vt"}, ["updown resnet18 pce plugin=vt"]),
        ({"model": ["consensus", "soft", "nic"]}, ["consensus resnet18", "soft resnet18 pce", "nic resnet18 pce"]),
        ({"scst": "beam", "adapt_epochs": 2}, ["resnet18 pce adapt_epochs=2", "resnet18 pce adapt_epochs=2 scst=beam"]),
        ({"model": "transformer", "layers": [1, 2]}, [f"transformer resnet18 pce layers={n}" for n in (1, 2)]),
    ],
    ids=str,
)
def test_a_label_names_each_addition_and_no_default(settings, labels):
    configs = [trial.as_dict() for trial in load_spec({"name": "a", "dataset": "d"} | settings).trials()]
    assert list(map(Labels(configs), configs)) == labels
