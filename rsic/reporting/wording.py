"""The words and number formats that the terminal and the reports share."""

from rsic.store import Json


def number(value: float | None, style: str = ".3f") -> str:
    return "-" if value is None else format(value, style)


def interval(bounds: list[float] | None, style: str = ".3f") -> str:
    return " to ".join(number(bound, style) for bound in bounds) if bounds else "-"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def difference(test: Json) -> tuple[str, str]:
    return number(test["difference"], "+z.3f"), interval(test["interval"], "+z.3f")


def why_untested(comparison: Json) -> str:
    return comparison.get("reason", "one image has no CIDEr")


def baseline_name(baseline: Json) -> str:
    if baseline["name"] == "nearest":
        return f"nearest image, {baseline['backbone'].rpartition(':')[2]}"
    return {"constant": "one constant caption", "reference": "one reference *"}[baseline["name"]]


def decoding(settings: Json, has_decoder: bool) -> str:
    """The dataset, and how its captions were written."""
    method = "sampling at temperature {temperature:g}" if settings["temperature"] else "greedy decoding"
    parts = {
        "{dataset}": True,
        "beam width {beam_width}, length penalty {length_penalty:g}"
        if settings["beam_width"] > 1
        else method: has_decoder,
        "no {no_repeat_ngram}-gram twice": settings["no_repeat_ngram"],
        "ranked by {rerank}": settings["rerank"] != "none",
        "{max_words} words at most": settings["max_words"],
    }
    return ", ".join(part for part, applies in parts.items() if applies).format(**settings)


AUDIT_ROWS = {
    "images": lambda part: f"{part['images']:,}",
    "captions": lambda part: f"{part['captions']:,}",
    "distinct captions": lambda part: f"{part['distinct_captions']:,}",
    "repeated within an image": lambda part: f"{part['repeated_within_an_image']:,}",
    "captions seen in training": lambda part: number(part.get("share_seen_in_training"), ".0%"),
    "vocabulary": lambda part: f"{part['vocabulary']:,}",
    "words used once": lambda part: f"{part['words_used_once']:,}",
    "words not in training": lambda part: number(part.get("words_not_in_training"), ","),
    "words a caption": lambda part: "{mean:.1f} ({min}-{max})".format(**part["lengths"]),
}
