"""The command that repeats a run."""

import yaml

from rsic.evaluation.rerun import given_settings
from rsic.store import Json


def command_of(spec: Json) -> str:
    """With `--set` applied and the defaults left out. It writes no file, since that could be the user's own spec."""
    given = given_settings(spec)
    lone = {k: v[0] for k, v in given.items() if isinstance(v, list) and len(v) == 1 and not isinstance(v[0], dict)}
    # Every line of it starts with a key or a space, so none can end the document early.
    lines = (
        f"{key}: {yaml.safe_dump([value], default_flow_style=True, width=10**9, allow_unicode=True).strip()[1:-1]}"
        for key, value in (given | lone).items()
    )
    return "\n".join(["rsic run /dev/stdin <<'END'", *lines, "END"])
