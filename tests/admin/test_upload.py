import json
import os
import shutil

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

import rsic
from rsic.data.loading import load_dataset
from rsic.errors import InputError
from rsic.progress import Progress
from rsic.spec.loading import load_spec
from rsic.store import Bucket, open_store
from rsic.sweep.planning import make_plan
from tests.data.saving import WRITERS, entries_of, saved_as
from tests.helpers import call_rsic, edit_images, tiny_spec
from tests.rasters import geotiff

UNRELATED = {
    "secrets.json": json.dumps({"aws": "SECRET"}),
    "notes.txt": "the key is SECRET\n3.png is blurry\n4.png has a cloud\n",
    "passwords.csv": "id,name,comment\n" + "".join(f"{n},site{n},the password is SECRET\n" for n in range(8)),
    "urls.csv": "image,url\n" + "".join(f"{n}.png,https://host/{n}.png?key=SECRET\n" for n in range(20)),
    "dataset_notes.txt": "the key is SECRET\nask the lab for more\n",
    "train_notes.txt": "0.png\nSECRET\n",
}


def test_an_upload_that_is_cut_short_has_no_caption_file_and_resumes(own_scenes, s3):
    large = Image.frombytes("L", (3072, 3072), os.urandom(9 * 1024**2))  # sent in parts, so its tag is no MD5
    large.save(own_scenes / "images/7.png", "BMP")
    (own_scenes / ".env").write_text("a secret")

    class Interrupt(Progress):
        def counted(self, *_):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rsic.upload(own_scenes, s3, progress=Interrupt())
    there, here = open_store(s3), open_store(own_scenes)
    assert (sent := len(there.names(""))) and not there.exists("dataset.json")
    done = call_rsic("upload", own_scenes, s3)
    assert f"{sent} were there already" in done.stdout and "hidden files: .env" in done.stderr
    assert {name: there.read(name) for name in there.names("")} == {
        name: here.read(name) for name in here.names("")[1:]
    }
    assert rsic.upload(own_scenes, s3)["sent"] == 0


def test_other_contents_are_overwritten_only_on_request(own_scenes, s3):
    rsic.upload(own_scenes, s3)
    (image := own_scenes / "images/3.png").write_bytes((own_scenes / "images/4.png").read_bytes())
    with pytest.raises(InputError, match=r"(?s)different contents in 1 file.*images/3.png"):
        rsic.upload(own_scenes, s3)
    assert rsic.upload(own_scenes, s3, replace=True)["sent"] == 1
    assert open_store(s3).read("images/3.png") == image.read_bytes()


@pytest.mark.parametrize(("target", "message"), [("nowhere", "broken link"), ("..", "link to a folder above")])
def test_a_bad_link_is_refused_before_anything_is_sent(own_scenes, tmp_path, target, message):
    (own_scenes / "images/z").symlink_to(target)
    with pytest.raises(InputError, match=message):
        rsic.upload(own_scenes, str(tmp_path / "there"))
    assert not (tmp_path / "there").exists()


def test_a_laptops_spec_finds_the_upload_and_a_resume_downloads_no_image(own_scenes, s3, tmp_path, monkeypatch):
    def plan(dataset):
        return make_plan(load_spec(tiny_spec(dataset)), open_store(s3), Progress())

    with pytest.raises(InputError, match="Run `rsic upload FOLDER`"):
        plan("data/scenes")
    rsic.upload(own_scenes, store=s3)
    local, uploaded = plan(own_scenes), plan("data/scenes")
    assert uploaded.spec.dataset == f"{s3}/datasets/scenes" and uploaded.fingerprint == local.fingerprint
    read, real = [], Bucket.read
    monkeypatch.setattr(Bucket, "read", lambda store, name: read.append(name) or real(store, name))
    assert plan("data/scenes/dataset.json").fingerprint == local.fingerprint
    assert "dataset.json" in read and not any(name.endswith(".png") for name in read)
    open_store(s3).write("datasets/scenes/images/3.png", (own_scenes / "images/4.png").read_bytes())
    assert plan("data/scenes").fingerprint != local.fingerprint


def names(folder):
    return set(open_store(folder).names(""))


def sent(folder, tmp_path, **options):
    """The names at the destination, and the notes."""
    rsic.upload(folder, str(there := tmp_path / "there"), note=(notes := []).append, **options)
    assert not [name for name in names(there) if b"SECRET" in (there / name).read_bytes()]
    return names(there), "\n".join(notes)


def litter(folder, tmp_path):
    for name in UNRELATED.keys() - {"dataset_notes.txt", "train_notes.txt"}:
        (folder / name).write_text(UNRELATED[name])
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/keys.env").write_text("SECRET")
    (folder / "linked").symlink_to(tmp_path / "outside")
    for name in ("keys.env", "x.jpg", "x.npz"):
        (folder / name).symlink_to(tmp_path / "outside/keys.env")


@pytest.mark.parametrize("kind", WRITERS)
def test_each_format_is_sent_whole_and_nothing_beside_it(twenty_scenes, tmp_path, kind):
    saved_as(kind, entries_of(twenty_scenes), folder := tmp_path / "mine", twenty_scenes / "images")
    used = {name for name in names(folder) if not name.endswith(("instances_train2017.json", "_stats.json"))}
    local = load_dataset(str(folder))
    litter(folder, tmp_path)
    shutil.copy(twenty_scenes / "images/0.png", folder / "passport.png")
    found, notes = sent(folder, tmp_path)
    assert found == used and load_dataset(str(tmp_path / "there")).images == local.images
    assert all(name in notes for name in ("keys.env", "linked/keys.env", "secrets.json", "notes.txt", "passwords.csv"))


def test_linked_images_are_sent_and_a_secret_that_a_caption_names_is_not(own_scenes, tmp_path):
    used = names(own_scenes)
    (own_scenes / "images").symlink_to((own_scenes / "images").rename(tmp_path / "pictures"))
    litter(own_scenes, tmp_path)
    (own_scenes / "images/1.png").unlink()
    (own_scenes / "images/1.png").symlink_to(tmp_path / "outside/keys.env")
    (own_scenes / "images/3.png").write_bytes(geotiff(np.ones((8, 8, 5), np.uint16)))
    edit_images(own_scenes, lambda images: images[2].update(filename="linked/keys.env"))
    found, notes = sent(own_scenes, tmp_path)
    assert found == used - {"images/1.png", "images/2.png"}
    assert "neither an image nor region features: images/1.png, linked/keys.env." in notes


def test_split_lists_and_each_of_several_caption_files_are_sent(twenty_scenes, tmp_path):
    shutil.copytree(twenty_scenes / "images", (folder := tmp_path / "mine") / "tiles")
    entries = entries_of(twenty_scenes)
    (folder / "first.csv").write_text("image,caption\n" + "".join(f"{e.file},{e.captions[0]}\n" for e in entries))
    (folder / "second.txt").write_text("".join(f"{e.file[:-4]} {e.captions[1]}\n" for e in entries))
    (folder / "Flickr_8k.testImages.txt").write_text("8.png\n9.png\n")
    used, local = names(folder), [load_dataset(str(folder / name)).images for name in ("first.csv", "second.txt")]
    litter(folder, tmp_path)
    assert sent(folder, tmp_path)[0] == used
    assert [load_dataset(str(tmp_path / "there" / name)).images for name in ("first.csv", "second.txt")] == local


@pytest.mark.parametrize("name", ["labels.csv", "captions.csv", "labels.json", "labels.jsonl", "labels.parquet"])
def test_a_table_that_needs_columns_is_sent(own_scenes, tmp_path, name):
    rows = [{"Nr": n, "Beschreibung": e.captions[0], "Bild": e.file} for n, e in enumerate(entries_of(own_scenes))]
    texts = {
        "csv": "\n".join(";".join(map(str, row)) for row in [rows[0], *(row.values() for row in rows)]),
        "json": json.dumps(rows),
        "jsonl": "\n".join(map(json.dumps, rows)),
    }
    (own_scenes / "dataset.json").unlink()
    if text := texts.get(name.partition(".")[2]):
        (own_scenes / name).write_text(text)
    else:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), own_scenes / name)
    used, columns = names(own_scenes), {"image": ["Bild"], "caption": ["Beschreibung"]}
    litter(own_scenes, tmp_path)
    assert sent(own_scenes, tmp_path)[0] == used
    local, uploaded = (load_dataset(str(top / name), columns=columns) for top in (own_scenes, tmp_path / "there"))
    assert uploaded.images == local.images and not uploaded.unfound


@pytest.mark.parametrize("part", ["images", "regions", "captions", "captions and regions"])
def test_images_regions_or_captions_alone_are_sent(twenty_scenes, tmp_path, part):
    (folder := tmp_path / "mine").mkdir()
    if part == "images":
        shutil.copytree(twenty_scenes / "images", folder, dirs_exist_ok=True)
    if "captions" in part:
        shutil.copy(twenty_scenes / "dataset.json", folder)
    for number in range(20 * ("regions" in part)):
        np.savez(folder / f"{number}.npz", feat=np.ones((3, 8)))
    used = names(folder)
    litter(folder, tmp_path)
    assert sent(folder, tmp_path)[0] == used


@pytest.mark.parametrize("name", UNRELATED)
def test_a_lone_text_among_images_is_no_caption_file(own_scenes, tmp_path, name):
    used = names(own_scenes / "images")
    (own_scenes / "images" / name).write_text(UNRELATED[name])
    assert sent(own_scenes / "images", tmp_path)[0] == used


def test_a_broken_caption_file_is_refused_and_include_sends_what_it_names(own_scenes, tmp_path):
    used = names(own_scenes)
    (own_scenes / "LICENSE").write_text("CC0")
    shutil.copytree(own_scenes / "images", own_scenes / "more")
    found, _ = sent(own_scenes, tmp_path, include=["more", str(own_scenes / "LICENSE")])
    assert found == {*used, "LICENSE", *(f"more/{number}.png" for number in range(20))}
    (own_scenes / "dataset.json").write_text("{")
    for options, said in (([], "pass --include dataset.json"), (["--include", "../x"], "has no such file")):
        done = call_rsic("upload", own_scenes, tmp_path / "other", *options)
        assert done.exit_code == 2 and said in done.stderr and not (tmp_path / "other").exists()
    assert call_rsic("upload", own_scenes, tmp_path / "other", "--include", "dataset.json").exit_code == 0
    assert used < names(tmp_path / "other")


def test_a_folder_of_images_alone_sends_none_from_behind_a_link(twenty_scenes, own_scenes, tmp_path):
    (own_scenes / "images/private").symlink_to(twenty_scenes / "images")
    for include, files in (((), 20), (["private"], 40)):
        done = rsic.upload(own_scenes / "images", str(tmp_path / str(files)), include=include)
        assert done["sent"] == files
