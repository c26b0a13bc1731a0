"""A spec's dataset with its images: files, or the chips that its shapes mark in scenes."""

from rsic.data.dataset import Dataset
from rsic.data.layout import find_images
from rsic.data.loading import load_dataset
from rsic.errors import InputError
from rsic.spec.schema import Spec
from rsic.store import open_store


def dataset_to_train(spec: Spec) -> Dataset:
    dataset = load_dataset(spec.dataset, spec.text, spec.columns, spec.images, spec.split_by, spec.group_by)
    return with_images(dataset, spec) if dataset.has_shapes or spec.chip_size else dataset


def with_images(dataset: Dataset, spec: Spec) -> Dataset:
    if dataset.has_shapes:
        from rsic.vision.chips import with_chips  # imports GDAL and pandas

        return with_chips(dataset, spec.images, spec.chip_size, spec.split_by)
    if spec.chip_size:
        raise InputError(f"chip_size: {dataset.address} lists images, and no shapes to cut chips for. Remove the key.")
    return find_images(dataset, open_store(spec.images) if spec.images else None)
