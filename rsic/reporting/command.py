"""The command that repeats a run."""

import shlex

import yaml

from rsic.store import Json
from rsic.sweep.reruns import given_settings


def command_of(spec: Json) -> str:
    """It writes the spec, with `--set` applied and the defaults left out, and runs it."""
    given = given_settings(spec)
    lone = {k: v[0] for k, v in given.items() if isinstance(v, list) and len(v) == 1 and not isinstance(v[0], dict)}
    # Every line of it starts with a key or a space, so none can end the document early.
    lines = (
        f"{key}: {yaml.safe_dump([value], default_flow_style=True, width=10**9, allow_unicode=True).strip()[1:-1]}"
        for key, value in (given | lone).items()
    )
    file = shlex.quote(f"{spec['name']}.yaml")
    return "\n".join([f"cat > {file} <<'END'", *lines, "END", f"rsic run {file}"])
