import shutil
from dataclasses import asdict

import pytest
from PIL import Image

import rsic
from tests.helpers import OWN, read_json, tiny_spec, write_json


def test_a_saved_model_stands_alone_and_runs_own_code_only_if_trusted(scenes, tmp_path):
    code = shutil.copy(OWN, tmp_path / "mine.py")
    spec, store = tiny_spec(scenes, model=f"{code}:Gru", backbone=f"{code}:tiny_backbone"), tmp_path / "store"
    rsic.train(spec, store)
    (trial,) = rsic.run(spec, store)["trials"]
    predictions = read_json(store / "runs/tiny" / trial["predictions"])
    model = shutil.move(store / "runs/tiny/best", tmp_path / "model")
    shutil.rmtree(store)
    code.unlink()

    with pytest.raises(rsic.InputError, match="trust_code"):
        rsic.load(model)
    captions = rsic.load(model, trust_code=True).caption([scenes / f"images/{p['image_id']}.png" for p in predictions])
    assert captions == [prediction["caption"] for prediction in predictions]
    assert len(set(captions)) > 1
    saved = read_json(model / "model.json")
    write_json(model / "model.json", {key: value for key, value in saved.items() if key != "decoding"})
    assert asdict(rsic.load(model, trust_code=True).decoding) == saved["decoding"], "with none stated, it is greedy"
    with pytest.raises(rsic.InputError, match="takes paths of files, and not Image"):
        rsic.load(model, trust_code=True).caption(Image.new("RGB", (9, 9)))
    with pytest.raises(rsic.InputError, match=r"no\.png does not exist"):
        rsic.load(model, trust_code=True).caption("no.png")
