"""Faults on nodes that share nothing but S3."""

import time

import pytest

from rsic.sweep.status import read_log
from tests.cluster.namespaces import HEAD, namespaced_site
from tests.cluster.sites import SHARDS, captions_in, undisturbed, witnessed_spec
from tests.helpers import wait_for

pytestmark = pytest.mark.soak

SMOOTHINGS = [0.0, 0.1]
EPOCHS = 2 * 8


@pytest.fixture(scope="module")
def booted(tmp_path_factory, scenes):
    with namespaced_site(tmp_path_factory.mktemp("site")) as site:
        site.upload(scenes)
        yield site


@pytest.fixture
def site(booted):
    booted.witness.clear()
    return booted


@pytest.fixture(scope="module")
def expected(scenes, tmp_path_factory):
    return undisturbed(witnessed_spec("calm", SMOOTHINGS), scenes, tmp_path_factory.mktemp("calm"))


def repeats(site):
    return len(site.witness.steps("shard")) - SHARDS, len(site.witness.steps("epoch")) - EPOCHS


def test_a_worker_is_lost_in_extraction_and_another_in_a_trial(site, expected):
    for trap in (traps := [("shard", 2), ("epoch", 5)]):
        site.witness.trap(*trap)
    job = site.submit("run", witnessed_spec("workers", SMOOTHINGS), "--fresh")
    for trap in traps:
        node = site.witness.caught(*trap, job.log)[0]["node"]  # it may be one that has joined only now
        site.lose(site.addresses()[node])
        site.witness.release(*trap)
        site.add_worker()
    assert job.wait(900) == 0, job.log()
    assert repeats(site) == (1, 1) and captions_in(site.store, "workers") == expected


def test_s3_is_unreachable_for_30_seconds_in_extraction_and_again_in_training(site, expected):
    for trap in (traps := [("shard", 2), ("epoch", 5)]):
        site.witness.trap(*trap)
    job = site.submit("run", witnessed_spec("away", SMOOTHINGS), "--fresh")
    for trap in traps:
        site.witness.caught(*trap, job.log)
        site.witness.release(*trap)
        site.seaweed.stop()
        time.sleep(30)
        site.seaweed.start()
    assert job.wait() == 0, job.log()
    assert repeats(site) == (0, 0) and captions_in(site.store, "away") == expected


def test_of_two_runs_of_one_name_one_is_refused_and_another_name_waits_for_the_work(site, expected):
    site.witness.trap("epoch", 5)
    spec = witnessed_spec("twice", SMOOTHINGS)
    duplicates = [site.submit("run", spec) for _ in range(2)]
    site.witness.caught("epoch", 5, duplicates[0].log)
    other = site.submit("run", spec | {"name": "other"})
    wait_for(lambda: "Waiting for the run twice" in other.log(), 120, other.log)
    wait_for(lambda: any("twice is already running" in job.log() for job in duplicates), 120, duplicates[1].log)
    site.witness.release("epoch", 5)
    assert sorted(job.wait() for job in [*duplicates, other]) == [0, 0, 2]
    assert repeats(site) == (0, 0) and captions_in(site.store, "twice") == captions_in(site.store, "other") == expected


def test_a_folder_that_the_workers_cannot_see_is_refused_and_doctor_says_so_too(site):
    spec = witnessed_spec("unshared", SMOOTHINGS, dataset="s3://rsic/store/datasets/scenes")
    run, doctor = (site.submit(command, spec, "--store", "/tmp/store") for command in ("run", "doctor"))
    assert run.wait() == 2 and "cannot see the folder /tmp/store" in run.log(), run.log()
    assert doctor.wait() == 1 and doctor.log().count("is not the store that the driver sees") == 2, doctor.log()
    assert "2 checks failed" in doctor.log() and site.witness.steps("shard") == []


def test_a_worker_that_joins_late_and_cannot_see_the_folder_is_refused_too(site):
    for address in set(site.machines) - {HEAD}:
        site.lose(address)
    wait_for(lambda: site.workers() == [], 200)
    spec = witnessed_spec("late", SMOOTHINGS, dataset="s3://rsic/store/datasets/scenes", gpus_per_trial=0)
    job = site.submit("run", spec, "--store", "/tmp/store")
    wait_for(lambda: "Waiting for a node" in job.log(), 120, job.log)
    for _ in range(2):
        site.add_worker()
    assert job.wait() == 2 and "cannot see the folder /tmp/store" in job.log(), job.log()
    assert site.witness.steps("shard") == []


def test_the_head_is_lost_and_a_new_cluster_resumes(site, expected):
    site.witness.trap("epoch", 7)
    spec = witnessed_spec("head", SMOOTHINGS)
    site.witness.caught("epoch", 7, site.submit("run", spec, "--fresh").log)
    wait_for(lambda: "epoch 1/8" in read_log("head", site.store.address()), 30)
    site.lose(HEAD)
    site.lose_all()
    site.witness.release("epoch", 7)
    site.boot()
    job = site.submit("run", spec)
    assert job.wait() == 0, job.log()
    assert repeats(site) in [(0, 1), (0, 2)] and captions_in(site.store, "head") == expected
    assert read_log("head", site.store.address()).count("Starting Ray") == 2
