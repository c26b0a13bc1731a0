import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsic.errors import InputError
from rsic.pipeline.resources import (
    Capacity,
    Node,
    Pool,
    Request,
    Wording,
    at_full_size,
    check_request_fits,
    declared_workers,
    trial_request,
)
from rsic.spec.loading import checked_settings


def capacity(nodes, may_grow=False, taken=0, **settings):
    minimum = trial_request(checked_settings(settings), nodes)
    return Capacity(minimum, minimum.fitting(nodes), may_grow, taken)


def test_each_gpu_gets_one_extractor_and_several_trials():
    cluster = capacity([Node(4, 0), Node(16, 2), Node(2, 1)])
    assert (cluster.pool(100).actors, cluster.pool(100).request) == (3, Request(1, 1))
    assert cluster.trial(1) == Request(1, 0.25) and cluster.most_at_once(cluster.min_request) == 8 + 2


def test_no_gpu_is_asked_for_at_a_share_of_zero():
    cluster = capacity([Node(4, 1)], gpus_per_trial=0)
    assert (cluster.pool(100).request.gpus, cluster.trial(4), cluster.one_process()) == (
        0,
        Request(1, 0),
        Request(4, 0),
    )


def test_extraction_asks_for_all_that_the_autoscaler_can_add_and_that_it_has_work_for():
    cluster = capacity(at_full_size([Node(0, 0), Node(8, 1)], [Node(8, 1)] * 4))
    assert (cluster.pool(100), cluster.pool(2).actors) == (Pool(4, Request(1, 1), 32), 2)


def test_one_worker_of_a_cluster_that_declares_nothing_does_not_cap_the_work():
    cluster = capacity([Node(8, 1)], may_grow=True)
    assert cluster.pool(33).actors == 33 and cluster.most_at_once(cluster.min_request) > 100


def test_cpu_extractors_use_every_core_and_no_more():
    cluster = capacity([Node(16, 0)])
    assert [(pool.actors, pool.request.cpus) for pool in map(cluster.pool, (100, 2))] == [(4, 4), (2, 8)]


@pytest.mark.parametrize(
    ("cores", "trials", "each"),
    [([2], 1, 2), ([2], 2, 1), ([2], 9, 1), ([8], 3, 2), ([8, 8], 3, 4), ([8, 2], 1, 2), ([64], 1, 16)],
)
def test_trials_share_the_cores_that_would_be_idle(cores, trials, each):
    assert capacity([Node(n, 0) for n in cores]).trial(trials) == Request(each, 0)


def test_cores_that_other_work_holds_are_not_spare():
    assert [capacity([Node(8, 0)], taken=taken).trial(1).cpus for taken in (2, 8)] == [6, 1]


@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.integers(1, 60))
def test_spare_cores_never_make_a_trial_wait(cores, trials):
    cluster = capacity([Node(n, 0) for n in cores])
    assert cluster.most_at_once(cluster.trial(trials)) >= min(trials, sum(cores))


@pytest.mark.parametrize("settings", [{"cpus_per_trial": 3}, {"gpus_per_trial": 0.5}], ids=str)
def test_a_request_is_refused_unless_it_fits_on_a_declared_node(settings):
    present = [Node(2, 0), Node(2, 0)]
    request = trial_request(checked_settings(settings), present)
    with pytest.raises(InputError, match="largest node has 2 CPUs and 0 GPUs"):
        check_request_fits(request, present, Wording())
    assert request.slots(at_full_size(present, [Node(8, 1)])) == 2


@pytest.mark.parametrize(
    ("text", "workers"),
    [
        ("", None),
        ("None", []),
        ("cpus=8,gpus=1,max=2", [Node(8, 1)] * 2),
        (" MAX = 1, CPUs = 4 ; gpus=2,cpus=16,max=1;", [Node(4, 0), Node(16, 2)]),
    ],
)
def test_a_cluster_declares_its_workers(monkeypatch, text, workers):
    monkeypatch.setenv("RSIC_WORKERS", text)
    assert declared_workers() == workers


@pytest.mark.parametrize(
    "text",
    ["4", "cpus=8", "cpus=8,gpu=1,max=2", "cpus=8,max=2,max=3", "cpus=0,max=1", "cpus=1,max=-1", "cpus=1,max=9999"],
)
def test_a_declaration_that_is_unclear_is_refused_with_an_example(monkeypatch, text):
    monkeypatch.setenv("RSIC_WORKERS", text)
    with pytest.raises(InputError, match=f'RSIC_WORKERS is "{text}".*cpus=8,gpus=1,max=4'):
        declared_workers()
