"""Which of a dataset's splits validates, and which tests."""

from dataclasses import replace

from rsic.data.dataset import Dataset
from rsic.errors import InputError
from rsic.spec import Spec

UNUSED = "unused"


def with_roles(dataset: Dataset, spec: Spec) -> Dataset:
    """Splits renamed as the run uses them. One with no role keeps its images, so features serve either choice."""
    for key, role in (("validate_on", "val"), ("test_on", "test")):
        if (name := getattr(spec, key)) not in (role, "train") and not dataset.split(name):
            raise InputError(f"{key}: {dataset.address} has no {name} split. Remove the key, or name the split there.")
    role_of = {"val": UNUSED, "test": UNUSED, spec.validate_on: "val", spec.test_on: "test", "train": "train"}
    if role_of["val"] == "val" and role_of["test"] == "test":
        return dataset
    return replace(dataset, images=tuple(replace(i, split=role_of.get(i.split, i.split)) for i in dataset.images))


def roles_note(validate_on: str, test_on: str) -> str | None:
    if (validate_on, test_on) == ("val", "test"):
        return None
    part = "a tenth of " * (validate_on == "train")
    return f"val stands for {part}the dataset's {validate_on} split, and test for its {test_on} split."
