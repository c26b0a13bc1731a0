"""Other people's prediction files. Each gives the plain file's scores, or is refused."""

import csv
import io
import json
import re

import pandas
import pytest
from PIL import Image

import rsic
from tests.helpers import call_rsic

NATIVE = {"meteor": False, "spice": False}
GUESS = {"a1.jpg": "a long road, by trees", "b2.jpg": "two planes are parked", "c3.jpg": "a green pond"}
TRUTH = {
    "a1.jpg": ["A road by trees.", "A long road."],
    "b2.jpg": ["Two white planes.", "Planes are parked."],
    "c3.jpg": ["A pond.", "Green water in a pond."],
}
RIGHT = rsic.score(GUESS, TRUTH, **NATIVE, note=len)
PROMPT = "Describe the image."


def records(**fields):
    """A field's value is `name`, `guess`, `truth`, `truths`, `second` or `row`, or else a constant."""
    rows = (
        {
            "name": name,
            "guess": guess,
            "truths": TRUTH[name],
            "truth": TRUTH[name][0],
            "second": TRUTH[name][1],
            "row": n,
        }
        for n, (name, guess) in enumerate(GUESS.items())
    )
    return [
        {key: row.get(what, what) if isinstance(what, str) else what for key, what in fields.items()} for row in rows
    ]


def lines(rows):
    return "".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows)


def table(rows, separator=","):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([rows[0], *(row.values() for row in rows)])
    return text.getvalue()


@pytest.fixture
def save(tmp_path):
    def write(name, contents):
        (tmp_path / name).write_text(contents if isinstance(contents, str) else json.dumps(contents))
        return tmp_path / name

    return write


PLAIN = records(image_id="name", caption="guess")
FILES = [
    ("p.csv", table(records(image="name", caption="guess"))),
    ("p.tsv", table(records(Image_Name="name", Caption="truth", Predicted_Caption="guess"), "\t")),
    ("p.txt", table(records(file="name", bleu=0.5, pred="guess"), ";")),
    ("p.tsv", lines(f'{name}\t[{{"caption": "{guess}", "conf": 0.5}}]' for name, guess in GUESS.items())),
    ("p.txt", lines(f"{name}\t{guess}" for name, guess in GUESS.items())),
    ("p.txt", lines(f'"{name}"\t"{guess}"' for name, guess in GUESS.items())),
    ("p.txt", lines(f"{guess}\t{name}" for name, guess in GUESS.items())),
    ("p.out", lines(f"{name} {guess}" for name, guess in GUESS.items())),
    ("p.json", lines(PLAIN)),
    ("p.log", "".join(json.dumps(row, indent=1) for row in PLAIN)),
    ("p.jsonl", json.dumps(PLAIN)),
    ("p.jsonl", lines({name: guess} for name, guess in GUESS.items())),
    ("p.json", {"bleu": [0.5, 0.4], "model": "blip", "metrics": {"cider": 1.0}, "results": PLAIN}),
    ("p.json", {"args": {"seed": "0"}, "my_outputs": PLAIN}),
    ("p.json", {"test": {"scores": [1], "predictions": GUESS}}),
    ("p.json", {"images": records(filename="name", prediction="guess")}),
    ("p.json", {name: {"gt": TRUTH[name], "pred": guess} for name, guess in GUESS.items()}),
    ("p.json", pandas.DataFrame(records(image="name", prediction="guess")).to_json()),
    ("p.json", PLAIN * 2),
    ("p.json", [row | {"prediction": [row["prediction"]]} for row in records(img_id="name", prediction="guess")]),
    ("p.json", records(image="name", caption="truth", prediction="guess")),
    ("p.json", records(image="name", captions="truths", caption="guess")),
    ("p.json", records(image="name", caption="truth", blip_generated_text="guess")),
    ("p.json", records(image="name", caption="guess", predicted_class="airport", prediction=3)),
    ("p.json", records(image="name", answer="truth", prediction="guess")),
    ("p.json", records(image="name", text=PROMPT, caption="guess")),
    ("p.json", records(image_id="row", file_name="name", caption="guess")),
    ("p.jsonl", lines(records(question_id="row", image="name", text=PROMPT, answer="guess"))),
    ("p.jsonl", lines(records(question_id="name", prompt=PROMPT, text="guess", answer_id="x", metadata={}))),
    ("p.csv", table(records(image="name", caption="truth", blip_caption="guess"))),
    ("p.json", {"overall": {"CIDEr": 2.0}, "imgToEval": {row["image_id"]: row for row in PLAIN}}),
    ("p.json", {"args": {}, "logs": [{"doc": {"file_name": n}, "filtered_resps": [g]} for n, g in GUESS.items()]}),
    ("p.json", records(image="name", answer="guess", type="caption") + records(image="name", answer="3", type="vqa")),
    *(
        (name, write([{"image": image, "prediction": wrap(guess)} for image, guess in GUESS.items()]))
        for name, write in {"p.csv": table, "p.json": json.dumps}.items()
        for wrap in (str.split, lambda text: [{"generated_text": text}], lambda text: {"<CAPTION>": text})
    ),
    ("p.csv", table([{"image": image, "prediction": guess.encode()} for image, guess in GUESS.items()])),
]


@pytest.mark.parametrize(("name", "contents"), FILES, ids=range(len(FILES)))
def test_each_kind_of_file_gives_the_plain_files_result(save, name, contents):
    assert rsic.score(save(name, contents), TRUTH, **NATIVE) == RIGHT


@pytest.mark.parametrize(
    "contents",
    [
        records(question=PROMPT, answer="guess", caption0="truth", caption1="second"),
        records(prompt=PROMPT, predict="guess", label="truths"),
        records(image="name", caption="guess", references="truths", label="airport"),
        records(image_id="row", file_name="name", answer="truths", prediction="guess"),
        records(image="name", text=PROMPT, gt="truth", answer="guess")
        + records(image="name", gt="second", answer="guess"),
        records(prompt="[caption] Look.", predict="guess", label="truths")
        + records(prompt="[vqa] Wet?", predict="no", label="no"),
        [
            row | {"images": [{"path": row["images"]}]}
            for row in records(images="name", response="guess", labels="truths", messages=[{"role": "user"}])
        ],
        {"predictions": GUESS, "references": TRUTH},
        {"preds": list(GUESS.values()), "refs": list(TRUTH.values())},
        {"predictions": PLAIN, "ground_truth": records(image_id="name", caption="truths")},
    ],
)
def test_one_file_may_hold_the_references_too(save, contents):
    assert rsic.score(save("both.json", contents), **NATIVE) == RIGHT


def test_files_without_names_are_aligned_by_line(save):
    first, second = (save(f"refs.{n}", lines(texts[n] for texts in TRUTH.values()) + "\n" * n) for n in (0, 1))
    guess = save("hyps.txt", lines(GUESS.values()))
    assert rsic.score(guess, [first, second], **NATIVE) == RIGHT
    assert rsic.score(list(GUESS.values()), list(TRUTH.values()), **NATIVE) == RIGHT
    said = call_rsic("compare", guess, first, first, second, "--no-meteor", "--json")
    assert json.loads(said.stdout)["a"]["scores"]["cider"] == RIGHT["scores"]["cider"]
    assert "refs.0: 3 of 3 predictions equal one of their own references" in said.stderr

    gap = rsic.score(save("gap.txt", "a long road\n\na pond\n"), first, **NATIVE, per_image=True)
    assert [row["rouge_l"] > 0 for row in gap["per_image"]] == [True, False, True]
    with pytest.raises(rsic.InputError, match=r"short\.txt has 2 rows, and .*refs\.0 has 3"):
        rsic.score(save("short.txt", "a long road\na pond\n"), first)
    with pytest.raises(rsic.InputError, match=r"hyps\.txt names no images"):
        rsic.score(guess, TRUTH)


@pytest.mark.parametrize(
    "join", [tuple, "&&".join, " ||| ".join, " | ".join, "\n".join, lambda texts: [t.split() for t in texts]]
)
def test_several_references_in_one_cell_stay_several(save, join):
    truth = {name: [*texts, "It is flat land."] for name, texts in TRUTH.items()}
    file = save("r.csv", table([{"image": name, "ground_truth": join(texts)} for name, texts in truth.items()]))
    assert rsic.score(GUESS, file, **NATIVE) == rsic.score(GUESS, truth, **NATIVE)


def test_a_long_caption_with_line_breaks_or_in_words_stays_one(save):
    truth = {name: " ".join([*texts, "Flat land."]) for name, texts in TRUTH.items()}
    for column, write in (("caption", lambda text: text.replace(". ", ".\n")), ("references", str.split)):
        file = save("r.csv", table([{"image": name, column: write(text)} for name, text in truth.items()]))
        assert rsic.score(GUESS, file, **NATIVE) == rsic.score(GUESS, truth, **NATIVE)


def test_rows_in_another_order_are_matched_by_their_id_or_refused(save):
    answers, truths = records(question_id="row", text="guess"), records(question_id="row", references="truths")
    assert rsic.score(answers[::-1], truths, **NATIVE)["scores"] == pytest.approx(RIGHT["scores"])
    both = records(doc_id="row", filtered_resps="guess", target="truths")
    assert rsic.compare(both, both[::-1], **NATIVE)["differences"]["cider"]["difference"] == 0
    with pytest.raises(rsic.InputError, match='is not in the order of "question_id"'):
        rsic.score(answers[::-1], list(TRUTH.values()))
    with pytest.raises(rsic.InputError, match=re.escape('differ in "question_id": at [2], it is 2 and 9')):
        rsic.score(answers, [*truths[:2], truths[2] | {"question_id": 9}])

    guesses, references = pandas.DataFrame(records(pred="guess")), pandas.DataFrame(records(references="truths"))
    with pytest.raises(rsic.InputError, match="differ in the unnamed index column"):
        rsic.score(save("p.csv", guesses[::-1].to_csv()), save("r.csv", references.to_csv()))
    assert (
        rsic.score(save("p.csv", guesses.to_csv()), save("r.csv", references.set_axis([7, 3, 5]).to_csv()), **NATIVE)
        == RIGHT
    )


def test_an_id_that_became_a_float_is_no_file_name(save):
    images = [{"id": n, "file_name": f"{(n + 1) % 3}.jpg"} for n in range(3)]
    pairs = [{"image_id": n, "caption": text} for n, texts in enumerate(TRUTH.values()) for text in texts]
    file = save("p.csv", pandas.DataFrame(records(image_id="row", pred="guess")).astype({"image_id": float}).to_csv())
    assert rsic.score(file, {"images": images, "annotations": pairs}, **NATIVE) == RIGHT


def test_no_field_is_scored_against_itself_or_a_prompt():
    rows = records(image="name", caption="truths", blip_caption="guess")
    assert rsic.score(rows, columns={"reference": "caption"}, **NATIVE) == RIGHT
    with pytest.raises(rsic.InputError, match="no field holds the predictions"):
        rsic.score(PLAIN, columns={"reference": "caption"})
    with pytest.raises(rsic.InputError, match="the same prompt for every image"):
        rsic.score(PLAIN, records(image="name", text=PROMPT))


def test_several_named_files_of_references_must_cover_the_same_images(save):
    files = [save(f"{n}.json", {name: texts[n] for name, texts in TRUTH.items()}) for n in (0, 1)]
    assert rsic.score(GUESS, files, **NATIVE) == RIGHT
    with pytest.raises(rsic.InputError, match="list different images"):
        rsic.score(GUESS, [files[0], save("2.json", {"a1.jpg": "a road"})])


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"prediction": "guess", "generated_caption": "a lake"}, "prediction, generated_caption"),
        ({"pred_a": "guess", "pred_b": "a lake"}, "pred_a, pred_b"),
        ({"answer": "truth", "caption": "guess"}, "answer, caption"),
        ({"caption": "guess", "description": "a lake"}, "caption, description"),
    ],
)
def test_real_doubt_is_refused_until_a_column_is_named(fields, named):
    rows = records(image="name", **fields)
    with pytest.raises(rsic.InputError, match=f"the fields {named} could each hold the predictions"):
        rsic.score(rows, TRUTH)
    right = next(key for key, what in fields.items() if what == "guess")
    assert all(rsic.score(rows, TRUTH, columns={role: right}, **NATIVE) == RIGHT for role in ("prediction", "caption"))


def test_an_id_that_contradicts_its_file_name_is_refused():
    images = [{"id": 2 - n, "file_name": name} for n, name in enumerate(TRUTH)]
    pairs = [{"image_id": image["id"], "caption": text} for image in images for text in TRUTH[image["file_name"]]]
    coco, rows = {"images": images, "annotations": pairs}, records(image_id="row", file_name="name", caption="guess")
    with pytest.raises(rsic.InputError, match=re.escape("a1.jpg has the id 2, and not 0")):
        rsic.score(rows, coco)
    assert rsic.score(rows, coco, columns={"image": "file_name"}, **NATIVE) == RIGHT


def test_columns_apply_to_the_file_that_has_them(save):
    both = save("both.csv", table(records(kachel="name", eins="guess", zwei="truth", wahr="truth", auch="second")))
    flags = ["--no-meteor", "--json", "--column=image=kachel", "--column=reference=wahr", "--column=reference=auch"]
    said = json.loads(call_rsic("compare", both, both, *flags, "--column=eins", "--column=prediction=zwei").stdout)
    assert (said["a"]["scores"]["cider"], said["b"]["scores"]["rouge_l"]) == (RIGHT["scores"]["cider"], 1)
    assert json.loads(call_rsic("score", save("p.json", GUESS), both, *flags).stdout)["signature"] == RIGHT["signature"]
    for flag, message in {"prediction=einss": 'Did you mean "eins"', "text=eins": "is not one of prediction"}.items():
        refused = call_rsic("score", both, *flags, "--column", flag)
        assert refused.exit_code == 2 and message in refused.stderr


def test_the_chosen_field_is_named_in_a_note():
    rsic.score(records(image="name", caption="truth", answer="guess"), TRUTH, **NATIVE, note=(notes := []).append)
    assert 'read from "answer", and not from caption' in notes[0] and not any("own references" in n for n in notes)


@pytest.mark.parametrize("suffix", ["txt", "csv", "json"])
def test_whatever_caption_writes_is_scored(model, scenes, tmp_path, monkeypatch, suffix):
    monkeypatch.chdir(tmp_path)
    names = ["-1.png", "two words.png", "3.png", "blank.png"]
    for number, name in enumerate(names[:-1]):
        (tmp_path / name).write_bytes((scenes / f"images/{number + 1}.png").read_bytes())
    Image.new("RGB", (64, 64)).save(names[-1])
    truth = {name: [f"a road near {number} green fields"] for number, name in enumerate(names)}
    expected = rsic.score(dict(zip(names, rsic.load(model).caption(names), strict=True)), truth, **NATIVE)
    assert call_rsic("caption", model, "-o", f"out.{suffix}", "--confidence", "--words=2", "--", *names).exit_code == 0
    assert rsic.score(f"out.{suffix}", truth, **NATIVE) == expected and expected["empty_captions"] == 1
