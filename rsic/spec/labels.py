"""Short labels that distinguish the trials of a sweep."""

from collections.abc import Iterable
from typing import Any

from rsic.spec.declaration import Trait, Values, having
from rsic.spec.settings import TRIAL_SETTINGS

_COMPONENTS = ("model", "backbone", "loss")
_UNSET = {name: TRIAL_SETTINGS[name].unset for name in having(Trait.LABELLED, TRIAL_SETTINGS)}


class Labels:
    """A label shows the `LABELLED` settings, the model unless all are `lstm`, and settings in which trials differ."""

    def __init__(self, configs: Iterable[Values]) -> None:
        settings = [_flat(config) for config in configs]
        self._shown = [*_UNSET, *["model"] * any(row["model"] != "lstm" for row in settings)]
        # A setting that follows from the earlier ones, such as a model's default, adds no information.
        for name in dict.fromkeys(name for row in settings for name in row):
            choices = [key for key in self._shown if any(isinstance(row.get(key), str) for row in settings)]
            using = [row for row in settings if row.get(name) is not None]
            if _distinguishes(name, settings, self._shown) or _distinguishes(name, using, choices):
                self._shown.append(name)

    def __call__(self, config: Values) -> str:
        settings = self.settings(config)
        names = [settings.pop(name) for name in _COMPONENTS if name in settings]
        return " ".join([*names, *(f"{name}={value}" for name, value in settings.items())])

    def settings(self, config: Values) -> dict[str, Any]:
        """The settings that the label shows."""
        return {
            name: value.rpartition(":")[2] if name in _COMPONENTS else value
            for name, value in _flat(config).items()
            if name in self._shown and value not in (None, _UNSET.get(name))
        }


def _distinguishes(name: str, rows: list[dict[str, Any]], known: list[str]) -> bool:
    def distinct(keys: list[str]) -> int:
        return len({tuple(row.get(key) for key in keys) for row in rows})

    return distinct([*known, name]) > distinct(known)


def _flat(config: Values) -> dict[str, Any]:
    flat = {name: value for name, value in config.items() if not isinstance(value, dict)}
    return flat | config["model_args"] | config["loss_args"]
