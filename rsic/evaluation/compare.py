"""`rsic compare`: a paired test of two files of predictions, two stored runs, one of each, or two saved models."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rsic.data.dataset import SPLIT_NAMES
from rsic.errors import InputError, Note, log_note, suggestion
from rsic.evaluation.predictions import Source
from rsic.evaluation.references import References
from rsic.evaluation.score import Columns, check_can_differ, measure, read_files, roles_of, select
from rsic.metrics.external import ExternalMetrics
from rsic.progress import Notes, Progress
from rsic.store import DEFAULT_STORE, StrPath
from rsic.store.best_folder import is_a_model
from rsic.store.runs import locate_scores, open_run_store


def compare(
    predictions_a: Source,
    predictions_b: Source,
    references: References = None,
    *,
    store: StrPath = DEFAULT_STORE,
    columns: Columns = None,
    split: str | None = None,
    subset: bool = False,
    text: str = "tokens",
    meteor: bool = True,
    spice: bool = True,
    bertscore: str | None = None,
    dataset: StrPath | None = None,
    overrides: Mapping[str, Any] | None = None,
    device: str = "auto",
    trust_code: bool = False,
    keep_overlaps: bool = False,
    note: Note = log_note,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Test A minus B on each metric, paired by image. The overall verdict is that of CIDEr.

    Each side is a file of predictions, or `RUN[:LABEL]` in `store`. A run has its own references.
    With `dataset`, each side is a saved model, and they are scored on the images that neither has seen.
    """
    sides = [predictions_a, predictions_b]
    if dataset is not None:
        for option in (name for name, given in {"references": references, "--subset": subset}.items() if given):
            raise InputError(f"saved models are compared on --dataset. Leave out {option}.")
        settings = {
            "text": text,
            "meteor": meteor,
            "spice": spice,
            "bertscore": bertscore,
            "columns": roles_of(columns),
        }
        options = {"device": device, "trust_code": trust_code, "keep_overlaps": keep_overlaps}
        changes = settings | dict(overrides or {})
        return _of_models(sides, dataset, changes, store, split, options, progress or Notes(note))
    _check_no_models(sides, bool(overrides) or trust_code or keep_overlaps or device != "auto")
    if any(runs := [_is_a_run(side, store) for side in sides]):
        stored = {"references": references, "--subset": subset, "--text": text != "tokens", "--bertscore": bertscore}
        for option in (name for name, given in (stored | {"--column": columns and all(runs)}).items() if given):
            raise InputError(f"a run is compared on the references and scores that it has stored. Leave out {option}.")
        return _of_runs(sides, runs, store, split, columns, meteor, spice, note)
    selection = select(*read_files(sides, references, text, columns), split, subset, note)
    check_can_differ(len(selection.images), selection.groups)
    (a, b), selection = measure(selection, ExternalMetrics(meteor, spice, None, note, bertscore), note)
    return selection.comparison(a, b)


def _check_no_models(sides: list[Any], has_their_options: bool) -> None:
    if any(isinstance(side, str | os.PathLike) and is_a_model(side) for side in sides):
        raise InputError("a saved model does not hold its dataset. Name the images to compare on: --dataset DATA.")
    if has_their_options:
        raise InputError(
            "--images, --set, --device, --trust-code and --keep-overlaps are for saved models. Add --dataset."
        )


def _of_models(
    sides: list[Any],
    dataset: StrPath,
    overrides: dict[str, Any],
    store: StrPath,
    split: str | None,
    options: dict[str, Any],
    progress: Progress,
) -> dict[str, Any]:
    from rsic.evaluation.saved_models import Options, compare_models, model_of_run, model_spec

    if any(not isinstance(side, str | os.PathLike) or (_is_a_file(side) and not is_a_model(side)) for side in sides):
        raise InputError("--dataset is for two saved models. To compare predictions, give the references after them.")
    models = [model_of_run(side, store) for side in sides]
    return compare_models(models, model_spec(dataset, overrides), split, Options(**options), progress)


def _is_a_file(source: StrPath) -> bool:
    return os.path.isfile(source)  # noqa: PTH113  # it accepts any text


def _is_a_run(source: Source, store: StrPath) -> bool:
    """A file goes before a run of the same name."""
    if not isinstance(source, str | os.PathLike):
        return False
    if _is_a_file(source) and not str(source).endswith("/results.json"):
        return False
    try:
        run = locate_scores(source, store)[0]
    except InputError:  # it is a path outside any store
        return False
    if run.name in (names := run.store.folders("runs")):
        return True
    if os.path.exists(source) or "/" in str(source).partition(":")[0] or "://" in str(source):  # noqa: PTH110
        return False
    if not (hint := suggestion(run.name, names)) and "." in run.name:
        return False
    where = open_run_store(store).address()
    raise InputError(f"{run.name} is neither a file nor a run in {where}. Check the path, or --store.{hint}")


def _of_runs(
    sides: list[Any],
    are_runs: list[bool],
    store: StrPath,
    split: str | None,
    columns: Columns,
    meteor: bool,
    spice: bool,
    note: Note,
) -> dict[str, Any]:
    # These import pydantic, which two files do not need.
    from rsic.evaluation.run_comparison import pair_of, pair_with_file
    from rsic.evaluation.stored_scores import open_system

    split = split and SPLIT_NAMES.get(split.strip().lower(), split)
    stored = [open_system(side, store) for side, is_run in zip(sides, are_runs, strict=True) if is_run]
    if len(stored) == 2:
        return pair_of(stored[0], stored[1], split, note).as_json()
    has = {m: any(stored[0][1].score(name, m) is not None for name in ("val", "test")) for m in ("meteor", "spice")}
    with ExternalMetrics(meteor and has["meteor"], spice and has["spice"], None, note) as external:
        pair = pair_with_file(stored[0], sides[are_runs.index(False)], split, roles_of(columns), external, note)
    return (pair if are_runs[0] else replace(pair, a=pair.b, b=pair.a)).as_json()
