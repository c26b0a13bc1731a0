"""Running a stored run again by its name, and the command that does so with more seeds."""

import json
import os
import shlex
from contextlib import suppress
from pathlib import Path

from rsic.errors import InputError, suggestion
from rsic.evaluation.comparisons import FIELDS, ONE_SEED
from rsic.spec import ranges
from rsic.spec.loading import OWN_KEYS, SpecLike
from rsic.spec.schema import Spec
from rsic.store import DEFAULT_STORE, Json, Store, open_store
from rsic.store.runs import RunFolder, open_run_store

SEEDS = 3


def given_settings(spec: Json) -> Json:
    """A stored spec without its defaults."""
    plain = vars(Spec.model_construct(name="", dataset="", model=spec["model"], temperature=spec["temperature"]))
    return {key: value for key, value in spec.items() if key in ("model", "backbone") or value != plain.get(key, [])}


def spec_or_stored(given: SpecLike, store: str) -> SpecLike:
    """What a command's SPEC stands for: a file or, where there is none, the spec of the run with that name."""
    if not isinstance(given, Path) or len(given.parts) != 1 or given.suffix.lower() in (".yaml", ".yml", ".json"):
        return given
    if os.path.exists(given) and not given.is_dir():  # noqa: PTH110  # unlike Path's, it passes over a name that is too long
        return given
    folder = RunFolder(open_run_store(store), given.name)
    if folder.name not in (names := folder.store.folders("runs")):
        raise InputError(
            f"{given} is neither a file nor a run in {folder.store.address()}. "
            f"Give the path of a YAML spec, or a run's name with its --store.{suggestion(folder.name, names)}"
        )
    parts = folder.parts(folder.read_results() or {})
    if not parts:
        return _spec_of(folder)
    specs = {name: _spec_of(part) for name, part in parts.items()}
    shared = {key: value for key, value in next(iter(specs.values())).items() if key not in OWN_KEYS}
    own = {name: {key: spec[key] for key in OWN_KEYS if key in spec} for name, spec in specs.items()}
    return shared | {"name": folder.name, "dataset": own}


def seeds_command(folder: RunFolder, results: Json) -> str | None:
    """The command that adds seeds to this run and reuses its trials. None unless that would give a verdict."""
    lacking = (row for row in results["ranking"] for name in FIELDS if (row.get(name) or {}).get("reason") == ONE_SEED)
    if not (row := next(lacking, None)):
        return None
    seeds = {"seed": more_seeds(results["spec"], SEEDS)}
    if not ranges.kinds_in(results["spec"]):
        return command_line("run", _whole_run(folder), folder.store, seeds)
    # With other seeds a search would draw anew, so its best point is held fixed.
    config = row["config"]
    point = max(results["draws"], key=lambda draw: sum(ranges.value_of(config, key) == draw[key] for key in draw))
    return command_line("run", folder.name, folder.store, point | {"budget": "default"} | seeds)


def more_seeds(spec: Json, wanted: int) -> list[int]:
    """The spec's own stay first: early stopping judges the first seed."""
    return list(dict.fromkeys([*spec.get("seed", []), *range(wanted)]))[:wanted]


def command_line(command: str, run: str, store: Store, changes: Json) -> str:
    is_default = "RSIC_STORE" not in os.environ and store.address() == open_store(DEFAULT_STORE).address()
    words = ["rsic", command, run, *(() if is_default else ("--store", store.address()))]
    for key, value in changes.items():
        words += ["--set", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
    return shlex.join(words)


def _spec_of(folder: RunFolder) -> Json:
    if not (results := folder.read_results()):
        raise InputError(f"the run {folder.name} never began, so its spec is not stored. Give the path of a YAML spec.")
    return given_settings(results["spec"])


def _whole_run(folder: RunFolder) -> str:
    """The name of the run over several datasets that this one is a part of, or else its own."""
    whole = RunFolder(folder.store, folder.name.rpartition(".")[0])
    with suppress(InputError):  # another run's damaged results are no reason to fail this one
        if whole.name and folder in whole.parts(whole.read_results() or {}).values():
            return whole.name
    return folder.name
