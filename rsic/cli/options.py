"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

SpecArgument = Annotated[Path, typer.Argument(help="The experiment, as YAML, or a stored run's name.")]
RunArgument = Annotated[str, typer.Argument(help="A run's name in the store, or its folder.")]
StoreOption = Annotated[
    str, typer.Option(envvar="RSIC_STORE", metavar="DIR|s3://BUCKET/PREFIX", help="Where everything is stored.")
]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the spec. May be repeated.")
]
VerboseOption = Annotated[bool, typer.Option("--verbose", "-v", help="Show Ray's logs and the workers' output.")]
BandsOption = Annotated[
    str | None, typer.Option(metavar="R,G,B", help="The bands that are red, green and blue, from 1; or one, for grey.")
]
DeviceOption = Annotated[
    str, typer.Option(metavar="auto|cpu|cuda|cuda:N", help="Where to compute. auto takes a GPU if there is one.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON alone.")]
