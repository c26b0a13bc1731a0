import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from rsic.errors import InputError
from rsic.store import lease as leases
from rsic.store import open_store, s3_client
from rsic.store.lease import PRUNING, Lease, LeaseLost, live_leases
from tests.helpers import wait_for
from tests.s3_providers import b2, gcs, provider, r2


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.1)
    return open_store(request.getfixturevalue("s3") if request.param == "s3" else tmp_path)


def held(store, name="a"):
    lease = Lease(store, name, print)
    lease.take()
    return lease


def plant(store, **fields):
    record = {"format": 1, "holder": "x", "host": "another", "pid": 1, "renewed": time.time(), "claims": []}
    store.write_json("leases/a/7.json", record | fields)


def race(store):
    def attempt(_):
        try:
            return held(store)
        except InputError as error:
            assert "a is already running, as process" in str(error)

    with ThreadPoolExecutor(6) as pool:
        (winner,) = filter(None, pool.map(attempt, range(6)))
    winner.close()
    assert store.names("") == []


def test_of_several_that_start_at_once_one_runs(store):
    race(store)


@pytest.mark.parametrize(("rule", "reason"), [pytest.param(b2, "refuses", marks=pytest.mark.soak), (gcs, "ignores")])
def test_a_store_that_cannot_lock_says_so_and_still_lets_one_run(s3, monkeypatch, capsys, rule, reason):
    def with_slow_writes(request):
        """Each of the rivals has then found the name free before any has taken it."""
        if request.command == "PUT" and request.path.endswith(".json"):
            time.sleep(next(delays, 0))
        return rule(request)

    delays = iter([0.1, 0.2, 0.3])
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.2)
    with provider(with_slow_writes):
        race(open_store(s3))
    assert f"the store {s3} cannot lock: its server {reason} conditional writes" in capsys.readouterr().out


def test_a_process_killed_in_its_turn_does_not_block_the_name_for_ever(s3, monkeypatch, capsys):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.1)
    monkeypatch.setattr(leases, "LAPSE_SECONDS", 0.2)
    with provider(b2):
        (store := open_store(s3)).write("leases/a/killed.bid", b"")
        with held(store):
            assert store.names("leases") == ["a/1.json"]
    assert "cannot lock: its server refuses conditional writes" in capsys.readouterr().out


def test_quick_writes_that_get_a_429_are_sent_again(s3, monkeypatch):
    monkeypatch.setattr(s3_client, "_PAUSE_SECONDS", 0.1)
    with provider(r2(0.2)) as refusals, Lease(store := open_store(s3), "a", pytest.fail) as lease:
        lease.take()
        assert lease.claim({"x"}) is None and live_leases(store)["a"]["claims"] == ["x"]
    assert set(refusals) == {429}


def test_a_holder_that_died_on_this_machine_is_not_waited_for(store):
    with subprocess.Popen([sys.executable, "-c", ""]) as process:
        pass
    plant(store, host=leases.socket.gethostname(), pid=process.pid)
    assert live_leases(store) == {}
    with Lease(store, "a", pytest.fail) as lease:
        lease.take()
        assert store.names("leases") == ["a/8.json"]


def test_a_holder_elsewhere_is_waited_for_until_it_lapses(store, monkeypatch):
    monkeypatch.setattr(leases, "LAPSE_SECONDS", 1)
    plant(store, renewed=(renewed := time.time()))
    with held(store):
        assert time.time() >= renewed + 1


def test_a_holder_that_was_taken_for_dead_stops_and_leaves_its_successor_alone(store):
    def has_noticed():
        try:
            return lease.check()
        except LeaseLost:
            return True

    with held(store) as lease:
        assert not has_noticed()
        plant(store)
        wait_for(has_noticed, 20)
    assert live_leases(store)["a"]["holder"] == "x"


def test_runs_that_share_unfinished_work_take_turns_and_wait_for_a_prune(store):
    with ExitStack() as stack:
        first, second = (stack.enter_context(held(store, name)) for name in "ab")
        assert (first.claim({"x", "y"}), second.claim({"y", "z"}), second.claim({"z"})) == (None, "a", None)
        first.close()
        with held(store, PRUNING):
            assert second.claim({"y"}) == PRUNING
        assert second.claim({"y"}) is None
