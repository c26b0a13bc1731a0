import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsic.data.ptb import lex, tokenize
from tests.helpers import read_json, real_data
from tests.ptb_jar import jar_tokens

CASES = {
    "plain": ["A road, a river and two trees.", "many planes are parked .", "", "  ", " . ", "a\tb  c\xa0d\u2003e"],
    "hyphens": ["T-shaped 3.2-inch a--b a-----b -a a- pro- non-", "a\u2010b a\u2013b a—b road\xadway U.S.-based"],
    "contractions": [
        "don't can't won't it's IT'S I'm we'd they're we've we'll dogs' don`t",
        "cannot Gonna wanna gotta lemme gimme 'tis 'em y'all ol' c'mon",
        "o'clock O'Neil ma'am rock'n'roll '90s '90 90's",
        "don\u2019t it\u2019s o\u2019clock \u201990s dogs\u2019",
    ],
    "numbers": [
        "3.5 .5 1,000 10:30am 5-3 5-3.2 -5 +5 1/2/2010 3d 1st 10m 3.5m 5x5 5\xd75",
        "1/2 3-1/2 ½ 1½ ⅕ and 3 1/2 lanes",
        "50% $5 US$5 £5 €5 ¥5 5¢ 5°C m² m⁻² H₂O #1",
        "call (555) 555 1234 or 555.555.1234, 12 345 678",
    ],
    "brackets": ["(a) [b] {c} <1> 【d】 \uff08e\uff09 -LRB-", "nice :) :-( ;D ^_^ (^.^)"],
    "quotes": ["\"a\" 'b' ''c'' ``d``", "“a” \u2018b\u2019 “\u2018c\u2019” «d» „e“"],
    "accents": ["Café naïve São-Paulo İzmir", "cafe\u0301 cafe\u0301-bar"],
    "other scripts": ["Москва ΟΔΟΣ 机场。跑道、飞机 हिन्दी مطار ٣٤ สนามบิน 공항"],
    "emoji": ["a 😀 road🚗side ☀\ufe0f ❤ 👩\u200d🚀"],
    "abbreviations": [
        "the U.S. and U.S, e.g. a St. Louis Ave., etc. Ph.D. Mass. mass.",
        "no. 5 No.5 fig. 2 no. five",
        "plan B. The road",
        "plan B. the road",
        "shaped like a T.",
    ],
    "slashes": ["and/or a/b/c/d km/h a-b/c-d é/a a//b a\\b"],
    "ampersands": ["AT&T at&t A&amp;B & &amp; &lt; &gt; &quot;a&quot; it&apos;s a&nbsp;b &#39; caf&eacute; &mdash;"],
    "ellipses": ["wait... what.. well…. so . . . .5 ...5"],
    "exclamations": ["wow! wow!! what?! a!b"],
    "signs": ["a_b a__b _a ___ a ||| b|||c ** C++ @home #road ~ ^ ="],
    "tags": ["<start> a <unk> road </s> <|end|> <<a>>", '<a href="b c"> <a b=c> <!-- a -->'],
    "addresses": ["http://example.com/a?b=c. www.example.org/ab example.net/ab", "me@example.com, <me@example.com>"],
    "missing spaces": ["road.The river,a lake;a road.,tree 1.jpg etc.a"],
    "control characters": ["a\0b \x07 c\x1fd \x7f \x92s \u200b \ufeffa"],
    "long tokens": ["a" * 500, "http://example.com/" + "a/" * 250, "-".join(["road"] * 100)],
}

# Few enough pieces that they often meet.
PIECES = [
    *"aAdlnoxsT..,,--''/_@&;:()<>!?#$%*+=\"`\\[]{}^|1205      \u2019\u2018“”é\xad\u0301²½…—😀中\xa0\t",
    *("12", "345", "6789", "road", "The", "no", "etc", "U.S", "St", "com", "www.", "n't", "'s", "re", "&amp;", "jpg"),
]


def generated_captions(seed, how_many):
    chance = random.Random(seed)
    chunks = [chunk for captions in CASES.values() for caption in captions for chunk in caption.split()[:20]]
    chunks = [chunk for chunk in chunks if len(chunk) < 40 and "Σ" not in chunk]  # Java has its own rule for final ς.
    return [
        "".join(chance.choice(chance.choice([PIECES, PIECES, chunks, " "])) for _ in range(chance.randint(2, 7)))
        for _ in range(how_many)
    ]


def differences(captions, expected):
    pairs = zip(captions, expected, strict=True)
    return [(caption, tokenize(caption), words) for caption, words in pairs if tokenize(caption) != words][:10]


def texts_in(node):
    if isinstance(node, dict):
        node = list(node.values())
    if isinstance(node, list):
        return [text for child in node for text in texts_in(child)]
    return [node] if isinstance(node, str) else []


@pytest.mark.parametrize("datasets", [("ucm", "sydney"), pytest.param(("rsicd",), marks=pytest.mark.soak)])
def test_real_captions_match_the_jar(datasets):
    captions = []
    for name in datasets:
        for image in read_json(real_data(f"{name}/dataset.json"))["images"]:
            captions += [text for one in image["sentences"] for text in (one["raw"], " ".join(one["tokens"]))]
    for path in sorted([*real_data("scoring").iterdir(), *real_data("formats").iterdir()]):
        text = path.read_text(encoding="utf-8")
        captions += texts_in(json.loads(text)) if path.suffix == ".json" else text.splitlines()
    captions = list(dict.fromkeys(captions))
    assert differences(captions, jar_tokens(captions, next_caption=None)) == []


@pytest.fixture(scope="module")
def jar_answers():
    captions = [caption for captions in CASES.values() for caption in captions]
    return dict(zip(captions, jar_tokens(captions), strict=True))


@pytest.mark.parametrize("kind", CASES)
def test_written_cases_match_the_jar(kind, jar_answers):
    assert [tokenize(caption) for caption in CASES[kind]] == [jar_answers[caption] for caption in CASES[kind]]


HOW_MANY = [1500, pytest.param(6000, marks=pytest.mark.soak)]


@pytest.mark.parametrize("how_many", HOW_MANY)
def test_generated_captions_match_the_jar(how_many):
    captions = generated_captions(seed=1, how_many=how_many)
    assert differences(captions, jar_tokens(captions)) == []


@pytest.mark.parametrize("how_many", HOW_MANY)
def test_short_cuts_change_nothing(how_many):
    captions = generated_captions(seed=2, how_many=how_many)
    assert differences(captions, map(lex, captions)) == []


def test_a_mixed_fraction_is_one_token():
    assert tokenize("It's 3 1/2 lanes (wide).") == ("it", "'s", "3\xa01/2", "lanes", "-lrb-", "wide", "-rrb-")


@pytest.mark.parametrize("line_break", "\r\n\f\v\x85\u2028\u2029")
def test_a_line_break_is_a_space(line_break):
    caption = "A road and 3 1/2 lanes, no. 5 me@example.com <a b> end"
    assert tokenize(caption.replace(" ", line_break)) == tokenize(caption)


def test_lone_surrogates_are_dropped():
    assert tokenize("a\ud83d road\udc00side") == ("a", "road", "side")


@given(st.lists(st.sampled_from(PIECES) | st.characters(exclude_categories=())).map("".join))
def test_no_token_is_empty_or_holds_a_space(caption):
    assert all(token and " " not in token for token in tokenize(caption))
