"""`rsic compare`: a paired test of two files of predictions, two stored runs, or one of each."""

import os
from dataclasses import replace
from typing import Any

from rsic.data.dataset import SPLIT_NAMES
from rsic.errors import InputError, Note, log_note, suggestion
from rsic.evaluation.predictions import Source
from rsic.evaluation.references import References
from rsic.evaluation.score import Columns, measure, read_files, roles_of, select
from rsic.metrics.external import ExternalMetrics
from rsic.metrics.significance import differences
from rsic.store import DEFAULT_STORE, StrPath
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
    note: Note = log_note,
) -> dict[str, Any]:
    """Test A minus B on each metric, paired by image. The overall verdict is that of CIDEr.

    Each side is a file of predictions, or `RUN[:LABEL]` in `store`. A run has its own references.
    """
    sides = [predictions_a, predictions_b]
    if any(runs := [_is_a_run(side, store) for side in sides]):
        options = {"references": references, "--subset": subset, "--text": text != "tokens", "--bertscore": bertscore}
        for option in (name for name, given in (options | {"--column": columns and all(runs)}).items() if given):
            raise InputError(f"a run is compared on the references and scores that it has stored. Leave out {option}.")
        return _of_runs(sides, runs, store, split, columns, meteor, spice, note)
    selection = select(*read_files(sides, references, text, columns), split, subset, note)
    if len(selection.images) < 2:
        raise InputError("one image cannot tell two systems apart. Give predictions for two or more.")
    if selection.groups and not max(selection.groups):
        raise InputError("these images form one group, which cannot tell two systems apart. Score on more places.")
    (a, b), selection = measure(selection, ExternalMetrics(meteor, spice, None, note, bertscore), note)
    found = differences([a], [b])
    systems = {"a": selection.system(a, 0), "b": selection.system(b, 1)}
    return {"verdict": found["cider"]["verdict"], "differences": found, **systems, **selection.about}


def _is_a_run(source: Source, store: StrPath) -> bool:
    """A file goes before a run of the same name."""
    if not isinstance(source, str | os.PathLike):
        return False
    if os.path.isfile(source) and not str(source).endswith("/results.json"):  # noqa: PTH113  # it accepts any text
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
