import io
import itertools
import re
import tempfile
from pathlib import Path, PurePosixPath

import pandas
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rsic
from rsic.data.dataset import SPLITS
from rsic.data.loading import load_dataset, read_dataset, table_columns
from rsic.data.ptb import tokenize
from rsic.errors import InputError
from rsic.store import open_store
from tests.data.saving import WRITERS, Entry, entries_of, saved_as, write_tar
from tests.helpers import real_data, tiny_spec

CLEAN = 'image,caption\n1.jpg,A road.\n1.jpg,"Trees, and a road"\n2.jpg,A pond\n'
WORDS = {"1.jpg": (("a", "road"), ("trees", "and", "a", "road")), "2.jpg": (("a", "pond"),)}


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def read(folder, name, data, **options):
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_dataset(str(folder / name), **options)


def words_of(dataset):
    return {image.file: image.captions for image in dataset.images}


def test_every_format_gives_the_same_trial_vocabulary_and_scores(own_scenes, tmp_path):
    def outcome(dataset):
        trial = rsic.train(tiny_spec(dataset, epochs=1), tmp_path / "store")
        captions = sorted(row["caption"] for row in trial["predictions"])
        return trial["id"], trial["val"], trial["test"], captions

    expected = outcome(own_scenes)
    for kind in WRITERS:
        assert outcome(saved_as(kind, entries_of(own_scenes), tmp_path / kind, own_scenes / "images")) == expected, kind
    assert len(list(tmp_path.glob("store/trials/*"))) == 1


CAPTIONS = st.lists(st.text("ab é'\",;|=#[]\\.", max_size=12).map("the {} road".format), min_size=1, max_size=3)


@settings(max_examples=15)
@given(st.lists(CAPTIONS, min_size=3, max_size=5))
def test_any_captions_come_back_from_every_format(captions):
    entries = [Entry(f"scene {n}.jpg", SPLITS[n % 3], texts) for n, texts in enumerate(captions)]
    expected = {e.file: (e.split, tuple(map(tokenize, e.captions))) for e in entries}
    for kind in WRITERS:
        with tempfile.TemporaryDirectory() as folder:
            images = read_dataset(saved_as(kind, entries, Path(folder))).images
        assert {PurePosixPath(i.file).name: (i.split, i.captions) for i in images} == expected, kind


@pytest.mark.parametrize(
    ("name", "images", "captions"),
    [
        ("flickr8k.token.txt", 30, 150),
        ("ucm_name_caption.txt", 30, 150),
        ("ucm_row_per_caption.csv", 30, 150),
        ("flickr30k_list_in_cell.csv", 20, 100),
        ("rsicd_caption_lists.jsonl", 30, 150),
        ("metadata.jsonl", 9, 9),
        ("sydney_coco.json", 30, 150),
        ("nwpu_by_class.json", 1, 5),
    ],
)
def test_files_that_people_saved(name, images, captions):
    dataset = read_dataset(str(real_data(f"formats/{name}")))
    found = [words for image in dataset.images for words in image.captions]
    assert (len(dataset.images), len(found)) == (images, captions)
    assert all(re.search(r"\.(jpg|png|tif)$|^\d+_\d+$", image.file) for image in dataset.images)
    assert all(len(words) > 2 and not re.search(r"[\[\]#]|\.(jpg|tif)", " ".join(words)) for words in found)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.CSV", CLEAN.encode("utf-8-sig")),
        ("a.csv", CLEAN.encode("utf-16")),
        ("a.csv", CLEAN.replace("\n", "\r")),
        ("a.csv", "Captions of May,\n,\n\n" + CLEAN.replace("\n", "\r\n\r\n") + ",\n"),
        ("a.csv", "sep=;\nFile Name; TEXT;\n1.jpg; A road.;\n1.jpg;Trees, and a road;\n2.jpg;A pond;\n"),
        ("a.csv", CLEAN.replace("2.jpg", "image,caption\n2.jpg")),
        ("a.csv", CLEAN.partition("\n")[2]),
        ("a.csv", ',image,caption,caption\n0,1.jpg,A road.,"Trees, and\na road"\n1,2.jpg,A pond,\n'),
        ("a.csv", "image,captions\n1.jpg,\"['A road.'\n 'Trees, and a road']\"\n2.jpg,['A pond']\n"),
        ("a.csv", 'image,caption,\n1.jpg,A road.,0\n1.jpg,"Trees, and a road",1\n2.jpg,A pond,2\n'),
        ("a.txt", CLEAN),
        (
            "a.tsv",
            'filepath\ttitle\ttitle_multi\n1.jpg\t"A road.\tx\n1.jpg\t"Trees", and a road\tx\n2.jpg\t"A pond"\tx\n',
        ),
        ("a.csv", 'image| n| comment\n1.jpg| 0| " A road.\n1.jpg| 1| Trees, and a road"\n2.jpg| 0| A pond\n'),
        ("a.csv", 'filename,sent1,sent2,label\n1.jpg,A road.,"Trees, and a road",x\n2.jpg,A pond,,x\n'),
        ("a.csv", CLEAN.replace("caption", "caption,ground_truth,title").replace("pond", "pond,water,My pond")),
        ("a.csv", "image,caption,notes\n" + CLEAN.partition("\n")[2].replace("pond", "pond," + "x" * 200_000)),
        (
            "a.jsonl",
            '[{"image": "1.jpg", "text": ["A road.", "Trees, and a road"]},\n{"image": "2.jpg", "text": "A pond"}]',
        ),
        ("a.json", '{"1.jpg": ["A road.", "Trees, and a road"]}\n{"2.jpg": "A pond"}'),
        (
            "a.json",
            '{"n": 3, "data": {"image": ["1.jpg", "1.jpg", "2.jpg"], '
            '"text": ["A road.", "Trees, and a road", "A pond"]}}',
        ),
        ("a.txt", "Captions of May\n\n1.jpg#0 A road.\n2.jpg#0  A pond\r\n1.jpg#1\tTrees, and a road"),
        ("a.txt", '{"1.jpg": ["A road.", "Trees, and a road"], "2.jpg": ["A pond"]}'),
        (
            "a.json",
            '[{"Image": "1.jpg", "Text": ["A road.", "Trees, and a road"]}, {"image": "2.jpg", "text": "A pond"}]',
        ),
    ],
    ids=itertools.count(),
)
def test_other_ways_of_saving_give_the_clean_result(tmp_path, name, data):
    assert words_of(read(tmp_path, name, data)) == WORDS


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
def test_each_json_of_pandas_gives_the_clean_result(tmp_path, orient):
    assert words_of(read(tmp_path, "a.json", pandas.read_csv(io.StringIO(CLEAN)).to_json(orient=orient))) == WORDS


def test_a_column_of_splits_is_known_by_its_values(tmp_path):
    table = "image,caption,Train/Test\n1.jpg,a,Train\n2.jpg,b,test\n"
    assert [image.split for image in read(tmp_path, "a.csv", table).images] == ["train", "test"]
    unsure = read(tmp_path, "a.csv", table + "3.jpg,c,spare\n")
    assert {image.split for image in unsure.images} == {"all"} and "columns: {split: Train/Test}" in unsure.notes[0]


def test_lists_of_names_beside_the_captions_give_the_splits(tmp_path):
    (tmp_path / "Flickr8k.token.txt").write_text("".join(f"{number}.jpg#0\tA road\n" for number in range(5)))
    for split, names in {"train": "0.jpg\r\n1.JPG\r\n\r\n", "dev": "images/2.jpg", "test": "3\n"}.items():
        (tmp_path / f"Flickr_8k.{split}Images.txt").write_text(names)
    dataset = read_dataset(str(tmp_path))
    assert [image.split for image in dataset.images] == ["train", "train", "val", "test"]
    assert "left out 1 image that no list names: 4.jpg" in dataset.notes[-1]
    (tmp_path / "Flickr_8k.testImages.txt").write_text("3.jpg\n0.jpg\n7.jpg\n")
    with pytest.raises(
        InputError,
        match=r"(?s)line 3 \(7.jpg\): this name matches no image.*\(0.jpg\): another list has this image too",
    ):
        read_dataset(str(tmp_path))
    (tmp_path / "Flickr_8k.testImages.txt").write_text("3.jpg")
    (tmp_path / "Flickr_8k.trainImages.txt").unlink()
    assert [image.split for image in read_dataset(str(tmp_path)).images] == ["train", "train", "val", "test", "train"]


@pytest.mark.parametrize(
    ("name", "data", "columns"),
    [
        ("a.csv", 'Nr. 1,"Bild, Datei"\n1,x\n', ["Nr. 1", "Bild, Datei"]),
        ("a.csv", CLEAN, ["image", "caption"]),
        ("a.jsonl", '{"bild": "1.jpg", "satz": "a"}', ["bild", "satz"]),
    ],
)
def test_a_tables_columns_are_listed(tmp_path, name, data, columns):
    (tmp_path / name).write_text(data)
    assert table_columns(str(tmp_path / name)) == columns


def test_columns_can_be_named(tmp_path):
    table = "kachel,image,satz,text,teil\n" + "".join(f"{n}.jpg,x,A road,y,{s}\n" for n, s in enumerate(SPLITS))
    dataset = read(tmp_path, "a.csv", table, columns={"image": ["Kachel"], "caption": ["satz"], "split": ["teil"]})
    assert [(i.file, i.split, i.captions) for i in dataset.images] == [
        (f"{n}.jpg", split, (("a", "road"),)) for n, split in enumerate(SPLITS)
    ]
    with pytest.raises(InputError, match=r'no column is named "sats".*Did you mean "satz"'):
        read(tmp_path, "a.csv", table, columns={"caption": ["sats"]})


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", CLEAN.replace('"', ""), "row 3: more cells than the header's 2"),
        ("a.csv", CLEAN.replace('road"', "road"), "row 3: a quote is not closed"),
        ("a.csv", CLEAN.replace("caption", "label"), "no column holds the captions. The columns are: image"),
        ("a.csv", "image,caption,comment\n1.jpg,a,b\n", "could each hold the captions"),
        ("a.csv", "image,caption\n", "holds no captions"),
        ("a.csv", "1.jpg,a,b\n", "has no header"),
        ("a.csv", 'image,caption\n1.jpg,"A road\n2.jpg,A pond\n3.jpg,A pipe of 12"\n', "row 2: a quote is not closed"),
        ("a.csv", "tile,label\n1.jpg,a\n", "--column image=NAME --column caption=NAME"),
        ("a.csv", "image,caption,\n1.jpg,a road,a lane\n", "Name each column"),
        ("a.txt", "A road.\nA pond.\n", "has a caption on each line, and names no images"),
        ("a.csv", "image|n|comment\n1.jpg|0|a\n2.jpg|1 a pond\n", "row 3: fewer cells than the header's 3"),
        ("a.csv", "image,text,answer\n1.jpg,Describe it.,A road.\n", "text, answer could each hold"),
        ("a.csv", "image,caption,ground_truth\n1.jpg,a lane,A road.\n", "caption, ground_truth could each hold"),
        ("a.csv", "image,question,ground_truth\n1.jpg,Is it day?,yes\n", "holds answers to other tasks"),
        ("a.csv", "file,text,image\n1.jpg,a,\"{'bytes': b'\\xff\"\n", "row 2: the image's bytes are cut off"),
        ("a.json", '[{"image": ["1.jpg", "2.jpg"], "text": "a"}]', "lists several images"),
        ("a.json", '[{"image": "1.jpg", "messages": [{"role": "bot"}]}]', 'a turn is from "bot"'),
        ("a.tar", "junk", "is truncated, or is not a tar archive"),
        ("a.csv", CLEAN.replace("2.jpg", ""), 'row 4: "image" is empty'),
        (
            "a.csv",
            "image,caption,split\n1.jpg,a,train\n1.jpg,b,test\n",
            "row 3: 1.jpg is in test, and in train at row 2",
        ),
        ("a.csv", "image,caption\n1.jpg,\"['a', 'b\"\n", "row 2: the list of captions is broken"),
        ("a.csv", CLEAN.replace("pond", "café").encode("cp1252"), "line 4: not UTF-8"),
        ("a.txt", "1.jpg a\nand more\n2.jpg b\n", "line 2: no image is named"),
        ("a.jsonl", '{"image": "1.jpg", "text": "a"}\n{"image": "2.jpg", "te', "line 2, column"),
        ("a.jsonl", '{"image": "1.jpg", "text": 7}', "line 1: the caption is 7"),
        ("a.parquet", "PAR1", "is truncated, or is not Parquet"),
        ("a.xlsx", "PK", "is a spreadsheet. Save it as CSV"),
    ],
    ids=itertools.count(),
)
def test_a_bad_file_gets_its_place_and_cause(tmp_path, name, data, message):
    with pytest.raises(InputError, match=f"(?s){name}.*{re.escape(message)}"):
        read(tmp_path, name, data)


def test_a_folder_with_two_caption_files_is_not_guessed_at(tmp_path):
    for name in ("README.txt", "may.csv"):
        (tmp_path / name).write_text(CLEAN)
    assert words_of(read_dataset(str(tmp_path))) == WORDS
    (tmp_path / "june.csv").write_text(CLEAN)
    with pytest.raises(InputError, match=r"several files that may hold the captions: june\.csv"):
        read_dataset(str(tmp_path))


def test_images_in_parquet_that_share_a_name_stay_apart_on_s3_too(tmp_path, s3):
    cells = [{"bytes": data, "path": "image.png"} for data in (b"one", b"two", b"one")]
    pyarrow.parquet.write_table(pyarrow.table({"image": cells, "text": ["a", "b", "c"]}), tmp_path / "all.parquet")
    open_store(s3).write("all.parquet", (tmp_path / "all.parquet").read_bytes())
    dataset = load_dataset(s3)
    found = {dataset.files.read(image.file): image.captions for image in dataset.images}
    assert found == {b"one": (("a",), ("c",)), b"two": (("b",),)}


def test_rows_of_other_tasks_are_counted_and_can_be_asked_for(tmp_path):
    address = saved_as("llava", [Entry(f"{n}.jpg", split, ["A road."]) for n, split in enumerate(SPLITS)], tmp_path)
    assert "left out 2 rows of other tasks than captioning: 1 [vqa], 1 [refer]" in read_dataset(address).notes[0]
    every = read_dataset(address, columns={"caption": ["conversations"]})
    assert every.images[0].captions == (("yes",), ("yes",), ("a", "road"))


def test_parallel_text_keeps_its_alignment_or_is_refused(tmp_path):
    (tmp_path / "test_filename.txt").write_text("1.jpg\n2.jpg\n")
    assert words_of(read(tmp_path, "test_caps.txt", "A road.\nTrees, and a road\n\nA pond\n\n\n")) == WORDS
    with pytest.raises(InputError, match=r"has 3 captions, and test_filename\.txt has 2 names"):
        read(tmp_path, "test_caps.txt", "A road.\nTrees, and a road\nA pond\n")


def test_files_of_boxes_are_no_captions_and_hide_no_caption_file(tmp_path):
    for number in (1, 2):
        (tmp_path / f"{number}.jpg").touch()
        (tmp_path / f"{number}.txt").write_text("0 0.5 0.5 0.1 0.2\n")
    with pytest.raises(InputError, match="it holds numbers"):
        read_dataset(str(tmp_path))
    write_tar(tmp_path / "images.tar", {"1.jpg": b"x"})
    (tmp_path / "labels.csv").write_text(CLEAN)
    assert words_of(read_dataset(str(tmp_path))) == WORDS


def test_a_tar_is_whole_and_writes_nothing_under_its_own_names(tmp_path):
    members = {f"../../{n}{suffix}": b"A road" for n in (1, 2) for suffix in (".jpg", ".txt")} | {"3.jpg": b"bare"}
    write_tar(tar := tmp_path / "all.tar", members)
    dataset = load_dataset(str(tar))
    assert [dataset.files.read(image.file) for image in dataset.images] == [b"A road"] * 2
    assert "left out 1 image with no caption: 3.jpg" in dataset.notes[0] and not list(tmp_path.rglob("*.jpg"))
    for size in (2048, 2100, 2563):  # between two members, in a header, and in a file
        with pytest.raises(InputError, match="is truncated"):
            read(tmp_path, "cut.tar", tar.read_bytes()[:size])


@pytest.mark.parametrize(
    "prompt",
    [
        "Please provide the bounding box coordinate of the region this sentence describes: a road.",
        "Which word best describes the scene?",
        "Describe the land use in one word.",
    ],
)
def test_another_task_is_no_caption_although_its_prompt_says_describe(tmp_path, prompt):
    rows = [{"instruction": "Describe it.", "output": "A long road."}, {"instruction": prompt, "output": "rural"}]
    pandas.DataFrame(rows).assign(image="1.jpg").to_json(file := tmp_path / "alpaca.json", orient="records")
    assert read_dataset(str(file)).images[0].captions == (("a", "long", "road"),)
