import numpy as np
import pytest
from PIL import Image

import rsic
from rsic.inference.screening import limits_for, pixel_statistics, unfamiliar_reason
from tests.helpers import finished_run, real_data, tiny_spec
from tests.spoilt import KINDS, files_of, flagged_shares


def assert_on_target(shares):
    assert shares["real"] <= 0.05 and {kind: shares[kind] for kind in KINDS if shares[kind] < 0.9} == {}


def test_each_kind_is_flagged_and_drawn_scenes_are_not(model, scenes):
    assert_on_target(
        flagged_shares(rsic.load(model, any_scale=True), files_of(scenes, "val") + files_of(scenes, "test"), 3)
    )


@pytest.mark.soak
def test_each_kind_is_flagged_and_ucms_test_images_are_not(tmp_path):
    ucm = real_data("ucm")
    finished_run(tiny_spec(ucm, backbone="resnet18", epochs=1), tmp_path)
    assert_on_target(flagged_shares(rsic.load(tmp_path / "runs/tiny"), files_of(ucm, "test"), 50))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_detectors_stripes_are_noise(model, axis):
    random = np.random.default_rng(0)
    stripes = (random.integers(256, size=(256, 1, 1)) + random.normal(0, 5, (256, 256, 1))).clip(0, 255)
    (record,) = rsic.load(model).describe(np.tile(stripes.swapaxes(0, axis), 3).astype("uint8"))
    assert record["reason"] == "noise"


def test_what_is_usual_in_training_is_let_through_but_a_blank_image_never_is(scenes):
    snowy = [
        pixel_statistics(Image.open(file).point(lambda value: 200 + value // 5)) for file in files_of(scenes, "train")
    ]
    limits = limits_for(snowy[:80])
    assert {unfamiliar_reason(signs, {}) for signs in snowy[80:]} <= {"cloud", "nearly empty"}
    assert sum(bool(unfamiliar_reason(signs, limits)) for signs in snowy[80:]) <= 4
    blank = pixel_statistics(Image.new("RGB", (64, 64), "white"))
    assert unfamiliar_reason(blank, limits_for([blank] * 9)) == "blank"


@pytest.mark.parametrize("size", [(1, 1), (1, 500), (3, 2), (1000, 700)])
def test_one_speck_is_not_blank_at_any_size(size):
    image = Image.new("RGB", size, "navy")
    assert unfamiliar_reason(pixel_statistics(image), {}) == "blank"
    image.putpixel((0, 0), (255, 255, 255))
    assert np.isfinite(list((signs := pixel_statistics(image)).values())).all()
    assert (unfamiliar_reason(signs, {}) == "blank") == (size == (1, 1))
