import io
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster.seaweed import free_ports
from rsic.errors import InputError
from rsic.store import Bucket, StoreAway, open_store, s3_client


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    return open_store(request.getfixturevalue("s3") if request.param == "s3" else tmp_path / "a store")


class BreaksMidway(io.RawIOBase):
    def __init__(self, size):
        self.left = size

    def readable(self):
        return True

    def readinto(self, buffer):
        if self.left <= 0:
            raise RuntimeError("the source broke")
        self.left -= len(buffer)
        return len(buffer)


def test_files_are_written_listed_read_and_deleted(store):
    store.write("a/b/é 1.bin", b"one")
    store.write("a/two", b"")
    store.write("ab/three", b"3")
    assert store.names("a") == ["b/é 1.bin", "two"]
    assert store.read("a/b/é 1.bin") == store.local("a/b/é 1.bin").read_bytes() == b"one"
    assert (store.size("a/two"), store.size("a/none"), store.names("none")) == (0, None, [])
    store.delete("a/two")
    store.delete("a/two")
    with pytest.raises(FileNotFoundError):
        store.read("a/two")


@pytest.mark.parametrize("size", [100_000, 20_000_000], ids=["one part", "several parts"])
def test_a_broken_write_changes_nothing(store, size):
    store.write("x/old", b"whole")
    for name in ("x/old", "x/new"):
        with pytest.raises(RuntimeError, match="the source broke"):
            store.upload(name, io.BufferedReader(BreaksMidway(size)))
    assert store.names("x") == ["old"]
    assert store.read("x/old") == b"whole"


def test_a_newer_or_damaged_record_is_refused(store):
    store.write_json("new.json", {"format": 2})
    store.write("cut.json", b'{"form')
    with pytest.raises(InputError, match=r"new\.json has format 2"):
        store.read_record("new.json", 1)
    with pytest.raises(InputError, match=r"cut\.json is damaged"):
        store.read_record("cut.json", 1)


def test_a_bucket_reaches_workers_without_its_secret(s3):
    store = open_store(s3)
    store.write("file", b"1")
    sent = pickle.dumps(store)
    assert os.environ["AWS_SECRET_ACCESS_KEY"].encode() not in sent
    assert pickle.loads(sent).read("file") == b"1"


def test_wrong_keys_make_the_store_unwritable(s3, s3_server, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server + "/")  # another spelling, so another client
    with pytest.raises(InputError, match=r"cannot be written.*SignatureDoesNotMatch"):
        open_store(s3).check_writable()
    with pytest.raises(InputError, match="Check the bucket's name, your AWS credentials"):
        open_store(s3).names("leases")


@pytest.mark.parametrize("address", ["gs://bucket", "s3://", "s3://key:hush@bucket/x", "s3://bucket/x?token=hush"])
def test_other_addresses_are_refused_without_being_repeated(address):
    with pytest.raises(InputError, match="not supported") as caught:
        open_store(address)
    assert "hush" not in str(caught.value)


def test_an_s3_address_with_one_slash_is_no_folder():
    with pytest.raises(InputError, match="two slashes"):
        open_store("s3:/bucket/store")


def test_the_first_to_create_a_file_wins(store):
    with ThreadPoolExecutor(8) as pool:
        found = set(pool.map(lambda n: store.create("a/b/file", bytes([n])) or store.read("a/b/file"), range(8)))
    assert len(found) == 1
    assert (store.folders(""), store.folders("a"), store.names("")) == (["a"], ["b"], ["a/b/file"])


def test_a_server_that_never_answered_is_not_waited_for():
    with pytest.raises(InputError, match="does not answer"):
        open_store("s3://bucket")


def test_a_server_that_goes_away_is_waited_for_and_then_given_up(monkeypatch):
    monkeypatch.setattr(s3_client, "RETRY_SECONDS", 3)
    pauses, pause = [], s3_client._OutageRetries.__call__
    monkeypatch.setattr(
        s3_client._OutageRetries, "__call__", lambda *a, **k: pauses.append(pause(*a, **k)) or pauses[-1]
    )
    store = Bucket("bucket", "", f"http://127.0.0.1:{free_ports(1)[0]}")
    with pytest.raises(StoreAway, match="Run the same command when it is back"):
        store.read("file")
    assert pauses[0] and pauses[-1] is None
