"""The `rsic` command: each subcommand beside its output. The options that several share are here.

`rsic --help` imports every command, so a command imports torch, Ray, pydantic or SciPy only when it runs.
"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

SpecArgument = Annotated[Path, Argument(help="Name a YAML spec, or a stored run to use its spec.")]
RunArgument = Annotated[str, Argument(help="Name a run in the store, or the run's folder.")]
StoreOption = Annotated[
    str, Option(envvar="RSIC_STORE", metavar="DIR|s3://BUCKET/PREFIX", help="Use this folder or bucket as the store.")
]
SetOption = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a spec key. You can repeat this flag.")
]
VerboseOption = Annotated[bool, Option("--verbose", "-v", help="Show Ray's logs and the workers' output.")]
BandsOption = Annotated[
    str | None,
    Option(metavar="R,G,B", help="Read these bands as red, green and blue, counting from 1. One band is grey."),
]
DeviceOption = Annotated[
    str, Option(metavar="auto|cpu|cuda|cuda:N", help="Compute on this device. auto uses a GPU if there is one.")
]
TextOption = Annotated[str, Option(metavar="tokens|raw", help="Read this field of a Karpathy file's captions.")]
TrustCodeOption = Annotated[bool, Option("--trust-code", help="Run any Python code in the saved model.")]
ImagesOption = Annotated[str | None, Option(metavar="DIR", help="Read the images or scenes from this folder.")]
KeepOverlapsOption = Annotated[
    bool, Option("--keep-overlaps", help="Also score later dates of the ground that a saved model was trained on.")
]
JsonOption = Annotated[bool, Option("--json", help="Print only JSON to standard output.")]


def overrides_of(assignments: list[str] | None, images: str | None = None) -> dict[str, Any]:
    from rsic.spec.yaml_text import parse_overrides

    return parse_overrides(assignments or []) | ({"images": images} if images else {})
