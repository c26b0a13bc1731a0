"""These tests do not depend on how Ray starts and stops, so they share one Ray with a single core."""

import json
import os
from collections import Counter
from functools import cache

import geopandas.testing
import numpy as np
import psutil
import pytest

import rsic
from rsic.store import open_store
from rsic.vision.features import open_features
from tests.helpers import OWN, ROOT, call_rsic, finished_run, read_json, tiny_model_spec, tiny_spec, write_spec
from tests.pipeline.host import host
from tests.rasters import mosaic
from tests.s3_providers import provider


@pytest.fixture(scope="module")
def ray_logs(tmp_path_factory):
    return tmp_path_factory.mktemp("host")


@pytest.fixture(scope="module")
def run_on_shared_ray(ray_logs):
    with host(ray_logs) as run:
        yield run


def test_a_search_on_one_core_with_dataset_and_store_on_s3_and_no_secret_left_behind(
    own_scenes, s3, tmp_path, run_on_shared_ray, ray_logs
):
    dataset = open_store(f"{s3}/data")
    for name in open_store(own_scenes).names(""):
        dataset.write(name, (own_scenes / name).read_bytes())
    spec = tiny_spec(f"{s3}/data", loss=["tce", f"{ROOT}/examples/focal_loss.py:focal"], early_stopping="none")
    rsic.train(spec | {"loss": "pce", "epochs": 1}, f"{s3}/store")  # tests/cluster extracts features from S3
    spec |= {"gamma": {"uniform": [0, 0.5]}, "budget": {"trials": 4}}
    done = run_on_shared_ray("run", write_spec(tmp_path, spec), "--store", f"{s3}/store", "-v")
    assert done.returncode == 0 and "up to 1 at a time" in done.stderr, done.stderr
    store = open_store(f"{s3}/store")
    assert [t["status"] for t in store.read_record("runs/tiny/results.json", 1)["trials"]] == ["complete"] * 4
    written = [path.read_bytes() for path in ray_logs.glob("ray/session_2*/**/*") if path.is_file()]
    said = [done.stdout.encode(), done.stderr.encode(), *written, *map(store.read, store.names(""))]
    assert len(written) > 10 and not any(os.environ["AWS_SECRET_ACCESS_KEY"].encode() in data for data in said)
    assert rsic.load(f"{s3}/store/runs/tiny/best", trust_code=True).caption(own_scenes / "images/0.png")[0]


def test_workers_fetch_a_remote_image_twice_and_the_results_are_those_of_local_files(
    scenes, s3, tmp_path, run_on_shared_ray
):
    """The saved model's sample of training images and the report's pictures are each fetched once more."""
    rsic.upload(scenes, f"{s3}/data")
    spec = tiny_spec(f"{s3}/data", loss=["pce", "nce"], views=[1, 2], early_stopping="none", epochs=2)
    fetched, store = Counter(), tmp_path / "store"

    @cache
    def is_the_driver(port):
        (pid,) = (each.pid for each in psutil.net_connections() if each.laddr.port == port and each.pid)
        return "tests.pipeline.host" in psutil.Process(pid).cmdline()

    def record(request):
        if request.command == "GET" and request.path.endswith((".png", "dataset.json")):
            fetched[request.path.rpartition("/")[2], is_the_driver(request.client_address[1])] += 1

    with provider(record):
        done = run_on_shared_ray("run", write_spec(tmp_path, spec), "--store", store)
    assert done.returncode == 0 and "Training 4 trials in 2 groups" in done.stderr, done.stderr
    assert {name for name, by_the_driver in fetched if by_the_driver} == {"dataset.json"}
    examples = read_json(store / "runs/tiny/examples.json")
    cases = [each for case in examples["drawn"] + examples["worst"] for each in (case, case["retrieved"])]
    fetched.subtract((case["image"].removeprefix("images/"), False) for case in cases)
    for image in read_json(scenes / "dataset.json")["images"]:
        assert fetched[image["filename"], False] == 2 + (image["split"] == "train")
    assert not list(store.glob("audits/parts/*"))

    local = finished_run(spec | {"dataset": str(scenes)}, tmp_path / "local")
    results = read_json(store / "runs/tiny/results.json")
    assert (results["baselines"], results["inputs"]) == (local["baselines"], local["inputs"])
    assert {t["id"]: t["val"] for t in results["trials"]} == {t["id"]: t["val"] for t in local["trials"]}
    for file in (results["inputs"]["pictures"], "runs/tiny/audit.json"):
        assert (store / file).read_bytes() == (tmp_path / "local" / file).read_bytes()


def test_workers_report_bad_remote_images_before_extraction(own_scenes, s3, tmp_path, run_on_shared_ray):
    rsic.upload(own_scenes, s3)
    open_store(s3).write("images/1.png", b"")
    spec, store = write_spec(tmp_path, tiny_spec(s3)), tmp_path / "store"
    done = run_on_shared_ray("run", spec, "--store", store)
    assert done.returncode == 2 and "1.png is empty" in done.stderr and "Traceback" not in done.stderr, done.stderr
    assert not list(store.glob("features")) and not list(store.glob("audits/parts/*"))


@pytest.mark.soak
def test_datasets_share_one_tune_run_and_partly_stored_features_are_completed(
    own_scenes, scenes, tmp_path, run_on_shared_ray
):
    """The first 20 of the `scenes` are `own_scenes`."""
    spec, store = tiny_spec(own_scenes, epochs=1), tmp_path / "store"
    finished_run(spec, store)
    spec |= {"name": "both", "dataset": {"few": str(own_scenes), "many": str(scenes)}, "views": 2}
    done = run_on_shared_ray("run", write_spec(tmp_path, spec), "--store", store)
    lines = done.stderr.splitlines()
    assert done.returncode == 0, done.stderr
    first_epoch = next(number for number, line in enumerate(lines) if "epoch 1/1" in line)
    assert [line.partition(":")[0] for line in lines[:first_epoch] if ": Training 1 trial" in line] == ["few", "many"]
    alone = finished_run(spec, tmp_path / "alone")
    assert [t["val"] for t in read_json(store / "runs/both/results.json")["trials"]] == [
        t["val"] for t in alone["trials"]
    ]


@pytest.mark.parametrize(
    ("fault", "said"),
    [("raise", "a planted fault (own_code.py, line"), pytest.param("die", "its process died", marks=pytest.mark.soak)],
)
def test_a_failed_trial_loses_no_others_and_a_changed_spec_keeps_the_old_results(
    own_scenes, tmp_path, run_on_shared_ray, fault, said
):
    before = finished_run(spec := tiny_spec(own_scenes, early_stopping="none"), store := tmp_path / "store")
    spec |= {"loss": ["pce", f"{OWN}:unsound", "nce"], "loss_args": {"fault": fault}}
    done = run_on_shared_ray("run", write_spec(tmp_path, spec), "--store", store)
    results = read_json(store / "runs/tiny/results.json")
    assert (done.returncode, results["status"]) == (1, "incomplete")
    assert [trial["status"] for trial in results["trials"]] == ["complete", "complete", "failed"]
    assert said in done.stderr and "Traceback" not in done.stderr
    assert "tiny_backbone pce" not in done.stderr, "the stored trial was trained again"
    assert (store / "runs/tiny/best/model.json").exists()
    history = store / "runs/tiny/history/1"
    assert str(history) in done.stderr and read_json(history / "results.json") == before
    assert all((history / name).exists() for name in ["best/model.json", before["trials"][0]["predictions"]])


@pytest.mark.soak
@pytest.mark.parametrize("other", ["bottom-up", "faster-rcnn"])
def test_every_stage_and_kind_of_features_on_ray_equals_one_process(own_scenes, tmp_path, run_on_shared_ray, other):
    """The detector's weights are random."""
    (regions := tmp_path / "regions").mkdir()
    for image in range(20):
        np.savez(regions / f"{image}.npz", feat=np.random.default_rng(image).random((1 + image, 8)))
    tiny = f"{OWN}:tiny_backbone"
    spec = tiny_model_spec(own_scenes, "retrieval", backbone=other, scst_epochs=1, early_stopping="none")
    spec |= {"model": ["retrieval", "consensus"], "backbone": [tiny, other]}
    spec |= {"adapt_epochs": [0, 1], "scst": ["none", "beam"]}
    detector = {"weights": {other: "random"}, "detector_size": 32}
    spec |= {"bottom_up": str(regions), "weights": {}} if other == "bottom-up" else detector
    done = run_on_shared_ray("run", write_spec(tmp_path, spec), "--store", tmp_path / "store")
    assert done.returncode == 0, done.stderr
    trials = read_json(tmp_path / "store/runs/tiny/results.json")["trials"]
    assert Counter(trial["stage"] for trial in trials) == {"xe": 3, "scst": 3, "fit": 3}
    assert f"retrieval {other} pce (no scst)" in done.stdout, done.stdout

    networks = [{"backbone": tiny, "adapt_epochs": 1}, {"backbone": other, "adapt_epochs": 0}]
    for chosen in networks[:1] if other == "bottom-up" else networks:
        alone = rsic.train(spec | chosen | {"model": "retrieval", "scst": "beam"}, tmp_path / "alone")
        assert alone["id"] in [trial["id"] for trial in trials]
    for key in open_store(tmp_path / "alone").folders("features"):
        on_ray, here = (open_features(open_store(tmp_path / store), key)[:] for store in ("store", "alone"))
        np.testing.assert_allclose(on_ray, here, atol=1e-3 * np.nanmax(abs(on_ray)))


def test_a_request_that_fits_on_no_node_fails_before_extraction(scenes, tmp_path, run_on_shared_ray):
    done = run_on_shared_ray(
        "run", write_spec(tmp_path, tiny_spec(scenes, cpus_per_trial=4096)), "--store", tmp_path / "store"
    )
    assert done.returncode == 2 and "a trial needs 4,096 CPUs" in done.stderr
    assert not (tmp_path / "store/features").exists()


@pytest.mark.soak
def test_an_error_in_an_extraction_actor_ends_the_run_with_its_own_message(own_scenes, tmp_path, run_on_shared_ray):
    faulty = "import torch\nclass Net(torch.nn.AdaptiveAvgPool2d):\n"
    faulty += "    def forward(self, x): return 1 / 0 if len(x) > 1 else super().forward(x)\n"
    (tmp_path / "faulty.py").write_text(f"{faulty}def net(pretrained): return Net(2)\n")
    spec = write_spec(tmp_path, tiny_spec(own_scenes, backbone="faulty.py:net"))
    done = run_on_shared_ray("run", spec, "--store", tmp_path / "store")
    assert done.returncode and "division by zero" in done.stderr and "Traceback" not in done.stderr, done.stderr


def test_an_archive_on_s3_goes_through_ray_into_geoparquet_and_resumes(model, scenes, s3, tmp_path, run_on_shared_ray):
    bucket, output, scene = open_store(s3), tmp_path / "tiles", mosaic(scenes)
    for name in ("a/scene.tif", "b/scene.tif"):
        bucket.write(name, scene)
    bucket.write("cut.tif", scene[:5_000])
    command = ["caption", model, s3, "--tile", 128, "--distributed", "-o", output]
    done = run_on_shared_ray(*command)
    assert done.returncode == 1 and "cut.tif is truncated" in done.stderr and "Traceback" not in done.stderr

    bucket.delete("cut.tif")
    alone = geopandas.GeoDataFrame.from_features(json.loads(call_rsic(*command[:5]).stdout), crs="OGC:CRS84")
    tiles = geopandas.read_parquet(output)[alone.columns].sort_values(["scene", "top", "left"], ignore_index=True)
    assert len(tiles) == 8
    geopandas.testing.assert_geodataframe_equal(tiles, alone.astype({"reason": tiles.reason.dtype}))

    written = {path: path.stat().st_mtime_ns for path in output.glob("*.parquet")}
    again = call_rsic(*command)
    assert again.exit_code == 0 and "2 of 2 scenes were captioned before" in again.stderr
    assert "Captioned 8 tiles of 2 scenes" in again.stderr
    assert {path: path.stat().st_mtime_ns for path in output.glob("*.parquet")} == written
    assert "also holds" not in again.stderr
    bucket.delete("b/scene.tif")
    assert "also holds 1 file from scenes that were not given" in call_rsic(*command).stderr
    other = call_rsic(*command, "--tile", 64)
    assert other.exit_code == 2 and "made with a different tile size" in other.stderr
