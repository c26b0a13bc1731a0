"""The sentences that the terminal and the report share."""

from collections.abc import Mapping, Sequence

from rsic.data.dataset import UNSPLIT
from rsic.data.ptb import as_text
from rsic.errors import count
from rsic.evaluation.comparisons import ONE_FINE_TUNING, ONE_GROUP, ONE_SEED
from rsic.evaluation.results import Baseline, Comparison, Configuration, Evaluation, Leaderboard, Results, Trial
from rsic.spec.registry import is_trained

SPLIT_NAMES = {"val": "validation", "test": "test"}
WHY_NO_VERDICT: dict[str | None, str] = {
    ONE_SEED: "With one seed, a difference may be due to that seed alone.",
    ONE_FINE_TUNING: "The backbone is fine-tuned once for all seeds, so a difference may be due to that fine-tuning.",
}
ADD_SEEDS = "This command adds seeds, and reuses the stored trials:"
FINISH = "To finish them, run again with --set early_stopping=none."
COPIED = "Copied is the share of captions that are identical to a training caption."


def why_untested(comparison: Comparison) -> str | None:
    """On the split that is shown. If the other split has a test, the stored `reason` is about that test."""
    return ONE_GROUP if comparison.control else comparison.reason


def progress(row: Configuration, trials: Mapping[str, Trial]) -> str:
    seeds = [trials[key] for key in row.trials]
    if row.status == "stopped":
        return f"stopped at epoch {seeds[0].epochs}"
    done = sum(trial.status == "complete" for trial in seeds)
    return row.status + f", {done} of {len(seeds)} seeds finished" * (0 < done < len(seeds))


def unranked(ranking: Sequence[Configuration]) -> list[str]:
    statuses = [row.status for row in ranking if not row.is_scored]
    notes = []
    if stopped := statuses.count("stopped"):
        notes += [f"Stopped early, and so neither scored nor ranked: {count(stopped, 'configuration')}. {FINISH}"]
    if others := len(statuses) - stopped:
        notes += [f"Unfinished, and so neither scored nor ranked: {count(others, 'configuration')}."]
    return notes


def resampled(results: Leaderboard, *splits: str) -> str:
    """What the bootstrap resamples in these splits."""
    groups = results.groups
    units = [f"{count(groups[name], 'group')} of related images" if name in groups else "images" for name in splits]
    if len(set(units)) == 1:
        return units[0]
    return " and ".join(f"{unit} ({name})" for unit, name in zip(units, splits, strict=True))


def data_warning(results: Leaderboard) -> str:
    """What was left out of the data, and so affects every score."""
    sentences = []
    if cut := results.cut_captions:
        sentences.append(
            f"Captions were cut to {count(cut['max_words'], 'word')}, which lowers the scores: {cut['training']:,} of "
            f"{cut['of']:,} training captions are longer. Remove max_words from the spec."
        )
    if skipped := results.skipped_images:
        splits = ", ".join(f"{images:,} {name}" for name, images in skipped.items() if name != UNSPLIT)
        total = count(sum(skipped.values()), "missing or unreadable image")
        sentences.append(f"Skipped {total}{f' ({splits})' * bool(splits)}.")
    return " ".join(sentences)


def caption(baseline: Baseline) -> str | None:
    """The constant baseline's caption is stored as tokens."""
    return baseline.caption and as_text(tuple(baseline.caption.split(" ")))


def baseline_name(baseline: Baseline) -> str:
    if baseline.backbone:
        return f"nearest image, {baseline.backbone.rpartition(':')[2]}"
    return {"constant": "one constant caption", "reference": "one reference *"}[baseline.name]


def reference_footnote(results: Leaderboard) -> str:
    caveat = results.baseline("reference").reason or "it has one reference fewer to match, so its signature differs."
    return f"* This baseline scores each reference caption against the others: {caveat}"


def decoding(results: Results | Evaluation) -> str:
    """The dataset and the decoding settings."""
    if isinstance(results, Evaluation):
        settings, models = results.settings, [row.config["model"] for row in results.ranking]
    else:
        settings, models = results.spec | {"max_words": None}, results.spec["model"]
    method = "sampling at temperature {temperature:g}" if settings["temperature"] else "greedy decoding"
    if settings["beam_width"] > 1:
        method = "beam width {beam_width}, length penalty {length_penalty:g}"
    parts = {
        "{dataset}": True,
        method: any(map(is_trained, models)),
        "no repeated {no_repeat_ngram}-grams": settings["no_repeat_ngram"],
        "reranked by {rerank}": settings["rerank"] != "none",
        "{max_words} words at most": settings["max_words"],
    }
    return ", ".join(part for part, applies in parts.items() if applies).format(**settings)
