"""Short names that tell a sweep's trials apart."""

from collections.abc import Iterable, Mapping
from typing import Any

Config = Mapping[str, Any]

_ABSENT = {"plugin": "none", "scst": "none", "adapt_epochs": 0, "views": 1}


class Labels:
    """Names a trial by its backbone, loss and stages, its model unless all are `lstm`, and what else sets it apart."""

    def __init__(self, configs: Iterable[Config]) -> None:
        settings = [_flat(config) for config in configs]
        self._shown = [
            "backbone",
            "loss",
            "gamma",
            *_ABSENT,
            *["model"] * any(row["model"] != "lstm" for row in settings),
        ]
        # A setting that follows from the choices before it, as a model's defaults do, says nothing new.
        for name in dict.fromkeys(name for row in settings for name in row):
            choices = [key for key in self._shown if any(isinstance(row.get(key), str) for row in settings)]
            obeying = [row for row in settings if row.get(name) is not None]
            if _divides(name, settings, self._shown) or _divides(name, obeying, choices):
                self._shown.append(name)

    def __call__(self, config: Config) -> str:
        settings = self.settings(config)
        names = [settings.pop(name) for name in ("model", "backbone", "loss") if name in settings]
        return " ".join([*names, *(f"{name}={value}" for name, value in settings.items())])

    def settings(self, config: Config) -> dict[str, Any]:
        """Those that the label shows."""
        return {
            name: value.rpartition(":")[2] if name in ("model", "backbone", "loss") else value
            for name, value in _flat(config).items()
            if name in self._shown and value not in (None, _ABSENT.get(name))
        }


def _divides(name: str, rows: list[dict[str, Any]], known: list[str]) -> bool:
    def distinct(keys: list[str]) -> int:
        return len({tuple(row.get(key) for key in keys) for row in rows})

    return distinct([*known, name]) > distinct(known)


def _flat(config: Config) -> dict[str, Any]:
    flat = {name: value for name, value in config.items() if not isinstance(value, dict)}
    return flat | config["model_args"] | config["loss_args"]
