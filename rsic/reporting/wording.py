"""The words and number formats that the terminal and the reports share."""

from collections.abc import Mapping, Sequence

from rsic.data.ptb import as_text
from rsic.errors import count
from rsic.evaluation.comparisons import ONE_FINE_TUNING, ONE_GROUP, ONE_SEED
from rsic.evaluation.ranking import is_scored
from rsic.store import Json

WHY_NO_VERDICT = {
    ONE_SEED: "With one seed, a gap may be the luck of that seed.",
    ONE_FINE_TUNING: "The backbone is fine-tuned once for all seeds, so a gap may be the luck of that fine-tuning.",
}
ADD_SEEDS = "This command adds seeds, and reuses the stored trials:"
FINISH = "To finish them, run again with --set early_stopping=none."


def number(value: float | None, style: str = ".3f") -> str:
    return "-" if value is None else format(value, style)


def interval(bounds: list[float] | None, style: str = ".3f") -> str:
    return " to ".join(number(bound, style) for bound in bounds) if bounds else "-"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def difference(test: Json) -> tuple[str, str]:
    return number(test["difference"], "+z.3f"), interval(test["interval"], "+z.3f")


def why_untested(comparison: Json) -> str:
    """On the split that is shown. The other may have a gap, and the `reason` is then about that."""
    return ONE_GROUP if "control" in comparison else comparison["reason"]


def verdict(comparison: Json, split: str) -> str:
    return comparison[split]["verdict"] or "no verdict"


def progress(row: Json, trials: Mapping[str, Json]) -> str:
    """How far a configuration came. `trials` has each by its id."""
    seeds = [trials[key] for key in row["trials"]]
    if row["status"] == "stopped":
        return f"stopped at epoch {seeds[0]['epochs']}"
    done = sum(trial["status"] == "complete" for trial in seeds)
    return row["status"] + f", {done} of {len(seeds)} seeds finished" * (0 < done < len(seeds))


def unranked(ranking: Sequence[Json]) -> list[str]:
    """Why some rows have no scores."""
    statuses = [row["status"] for row in ranking if not is_scored(row)]
    notes = []
    if stopped := statuses.count("stopped"):
        notes += [f"Stopped early, and so neither scored nor ranked: {count(stopped, 'configuration')}. {FINISH}"]
    if others := len(statuses) - stopped:
        notes += [f"Unfinished, and so neither scored nor ranked: {count(others, 'configuration')}."]
    return notes


def resampled(results: Json, *splits: str) -> str:
    """What the intervals of these splits are over."""
    groups = results.get("groups") or {}
    units = [f"{count(groups[name], 'group')} of related images" if name in groups else "images" for name in splits]
    if len(set(units)) == 1:
        return units[0]
    return " and ".join(f"{unit} ({name})" for unit, name in zip(units, splits, strict=True))


def cut_captions(results: Json) -> str:
    if not (cut := results.get("cut_captions")):
        return ""
    return (
        f"Captions were cut to {count(cut['max_words'], 'word')}, which lowers the scores: {cut['training']:,} of "
        f"{cut['of']:,} training captions are longer. Remove max_words from the spec."
    )


def caption(text: str) -> str:
    """From its tokens."""
    return as_text(tuple(text.split(" ")))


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
