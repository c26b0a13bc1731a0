import os
import shutil
import tarfile
from unittest.mock import ANY

import boto3
import pytest

import rsic
from rsic.admin import prune
from rsic.errors import InputError
from rsic.progress import Progress
from rsic.store import open_store
from rsic.store.lease import Lease, at_work
from tests.helpers import ROOT, call_rsic, draw_dataset, read_json
from tests.s3_providers import DENIED, provider


def contents(store):
    return {name for name in open_store(store).entries("") if "/logs/" not in name}


def test_what_a_run_or_its_history_or_evaluation_names_stays(finished, store, tmp_path):
    draw_dataset(tmp_path / "other", 30)
    rsic.evaluate("tiny", store, dataset=tmp_path / "other")
    rsic.train(changed := finished[0] | {"adapt_epochs": 0, "scst": "none"}, store)
    rsic.run(changed, store)
    before = contents(store)
    assert rsic.prune(store) == {} and contents(store) == before

    shutil.rmtree(store / "runs/tiny/history")
    shutil.rmtree(store / "trained")
    assert set(rsic.prune(store)) == {"trials", "features", "shards", "indexes", "backbones"}
    assert len(list((store / "trials").iterdir())) == 1
    assert rsic.evaluate("tiny", store, {"beam_width": 2})["ranking"][0]["val"]


class Stop(Progress):
    def trials(self, rows, epoch=None):
        if epoch:
            raise KeyboardInterrupt


def test_what_train_stored_stays_finished_or_not_until_its_record_is_deleted(finished, store):
    shutil.rmtree(store / "runs")
    with pytest.raises(KeyboardInterrupt):
        rsic.train(finished[0] | {"seed": 5}, store, progress=Stop())
    before = contents(store)
    assert {"trials", "features", "splits", "indexes"} < {name.partition("/")[0] for name in before}
    assert rsic.prune(store, unrecorded=True) == {} and contents(store) == before
    assert len(list(store.glob("trials/*"))) == 3 and list(store.glob("backbones/adapted-*"))

    shutil.rmtree(store / "trained/tiny")
    assert set(rsic.prune(store)) == {"trials", "features", "shards", "splits", "indexes", "backbones"}
    assert not list(store.glob("trials/*"))


def test_released_trials_that_no_run_names_go_only_on_request(tmp_path):
    with tarfile.open(ROOT / "tests/released/store.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    shutil.rmtree((store := tmp_path / "store") / "runs")  # as the released rsic.train leaves a store
    before, trials = contents(store), len(list(store.glob("trials/*")))
    done = call_rsic("prune", "--store", store)
    assert contents(store) == before and f"kept {trials} trials" in done.stderr and "--unrecorded" in done.stderr
    assert call_rsic("prune", "--store", store, "--unrecorded").exit_code == 0
    assert not [name for name in contents(store) if name.startswith(("trials/", "features/"))]


def test_evaluate_keeps_a_prune_out_and_a_killed_ones_lease_is_freed_when_old(store):
    with at_work(open_store(store), "evaluate", Progress()):
        with pytest.raises(InputError, match=rf"rsic evaluate \(process {os.getpid()} "):
            rsic.prune(store)
        (lease,) = store.glob("leases/_evaluate-*/1.json")
        left = read_json(lease) | {"renewed": 0}
    assert not lease.parent.exists()
    open_store(store).write_json(lease.relative_to(store).as_posix(), left)
    assert rsic.prune(store) == {}
    os.utime(lease, (0, 0))
    assert set(rsic.prune(store)) == {"leases"} and not lease.parent.exists()


def test_the_rest_is_freed_and_counted(finished, store):
    before, results = contents(store), read_json(store / "runs/tiny/results.json")
    rsic.train(finished[0] | {"name": "unwanted", "adapt_epochs": 2, "scst": "none"}, store)
    shutil.rmtree(store / "trained/unwanted")
    trial, features = results["trials"][0]["id"], next(iter(results["inputs"]["backbones"].values()))["features"]
    for leftover in (
        f"trials/{trial}/state-9.safetensors",
        f"features/{features}/shards/0.npy",
        f"features/{features}/extracting.json",
        f"shards/{read_json(store / f'features/{features}/features.json')['collection']}/{'0' * 16}.npy",
        f"splits/.{'0' * 32}.partial",
    ):
        open_store(store).write(leftover, b"left by a killed run")
    open_store(store).write("features/my notes.txt", b"not rsic's")
    extra = contents(store) - before - {"features/my notes.txt"}
    size = sum((store / name).stat().st_size for name in extra)

    planned = rsic.prune(store, dry_run=True)
    assert extra < contents(store)
    assert rsic.prune(store) == planned
    assert contents(store) == before | {"features/my notes.txt"}
    assert [sum(each[part] for each in planned.values()) for part in ("files", "bytes")] == [len(extra), size]
    assert rsic.run(finished[0], store) == results | {"add_seeds": ANY}  # it names the store


def test_a_deleted_run_frees_its_trials_on_s3(store, s3):
    bucket = open_store(s3)
    for name in contents(store):
        if not name.startswith(("runs/", "trained/")):
            bucket.write(name, (store / name).read_bytes())
    rsic.prune(s3)
    assert bucket.folders("") and {name.partition("/")[0] for name in bucket.names("")} == {
        "audits",
        "backbones",
        "baselines",
    }


def test_nothing_is_deleted_beside_a_running_or_unreadable_run_or_in_another_folder(store, tmp_path):
    (store / "runs/tiny/results.json").write_text("{")
    before = contents(store)
    with (
        Lease(open_store(store), "other", print) as lease,
        pytest.raises(InputError, match="in use by the run other"),
    ):
        lease.take()
        rsic.prune(store)
    with pytest.raises(InputError, match="damaged"):
        rsic.prune(store)
    with pytest.raises(InputError, match="is not an rsic store"):
        rsic.prune(tmp_path)
    assert contents(store) == before


def test_only_an_old_probe_is_freed(store):
    old, in_use, foreign = f"probe-{'0' * 32}", f"probe-{'1' * 32}", "probe-of-my-own"
    for name in (old, in_use, foreign):
        (store / name).write_bytes(b"rsic")
    for name in (old, foreign):
        os.utime(store / name, (0, 0))
    assert rsic.prune(store) == {"probes": {"files": 1, "bytes": 4}}
    assert open_store(store).files("") == [in_use, foreign]


def test_the_multipart_uploads_of_killed_workers_are_aborted_and_no_others(s3, monkeypatch):
    client, bucket = boto3.client("s3"), open_store(s3)
    of_runs = [f"/shards/{'0' * 16}/{'0' * 16}.npy", "/runs/tiny/best/backbone.safetensors"]
    of_upload, foreign = "/datasets/ucm/train.parquet", ["/mine.bin", f"-2{of_runs[0]}", f"/nested{of_runs[0]}"]
    for name in [*of_runs, of_upload, *foreign]:
        where = {"Bucket": bucket.bucket, "Key": bucket.prefix + name}
        upload_id = client.create_multipart_upload(**where)["UploadId"]
        client.upload_part(**where, UploadId=upload_id, PartNumber=1, Body=bytes(1000))

    def left():
        uploads = client.list_multipart_uploads(Bucket=bucket.bucket, Prefix=bucket.prefix)["Uploads"]
        return {upload["Key"].removeprefix(bucket.prefix) for upload in uploads}

    bucket.write("runs/tiny/logs/1.log", b"")
    bucket.write(f"probe-{'0' * 32}", b"rsic")
    with Lease(bucket, "tiny", print) as lease, pytest.raises(InputError, match="is in use"):
        lease.take()
        rsic.prune(s3)
    assert rsic.prune(s3, dry_run=True) == {"multipart uploads": {"files": 2, "bytes": 2000}} and len(left()) == 6
    assert "multipart uploads: 2 files, 2.0 kB" in call_rsic("prune", "--store", s3).stdout
    assert left() == {of_upload, *foreign}
    monkeypatch.setattr(prune, "IDLE_SECONDS", 0)
    assert set(rsic.prune(s3)) == {"multipart uploads", "probes"} and left() == set(foreign) and not bucket.files("")


def test_a_role_that_may_not_list_uploads_still_prunes(s3, caplog):
    with provider(lambda request: DENIED if "?uploads" in request.path else None):
        open_store(s3).write(f"splits/{'0' * 16}.json", b"{}")
        assert rsic.prune(s3) == {"splits": {"files": 1, "bytes": 2}}
    assert "s3:ListBucketMultipartUploads" in caplog.text
