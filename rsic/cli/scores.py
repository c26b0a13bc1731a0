"""What `rsic score` and `rsic compare` print."""

from collections.abc import Mapping
from typing import Any

from rsic.cli.console import add_row, new_table, out, say
from rsic.data.dataset import UNSPLIT
from rsic.errors import count
from rsic.metrics.registry import METRICS
from rsic.reporting.wording import difference, interval, number, p_value


def print_scores(result: Mapping[str, Any]) -> None:
    say(_images(result))
    table = new_table("metric", "score", "95% interval")
    for name, metric in METRICS.items():
        add_row(table, metric.title, number(result["scores"][name]), interval(result["intervals"][name]))
    out.print(table, "")
    say(f"Signature: {result['signature']}")


def print_comparison(result: Mapping[str, Any], file_a: str, file_b: str) -> None:
    say(f"A: {file_a}\nB: {file_b}\n{_images(result)}")
    table = new_table("metric", "A", "B", "A - B", "95% interval", "p", "verdict")
    for name, metric in METRICS.items():
        test = result["differences"][name]
        cells = ["-"] * 3 if test is None else [*difference(test), p_value(test["p_value"]), test["verdict"]]
        add_row(table, metric.title, *(number(result[side]["scores"][name]) for side in "ab"), *cells)
    out.print(table, "")
    gap, bounds = difference(result["differences"]["cider"])
    say(f"Verdict, by CIDEr: {result['verdict']}. A - B is {gap}, and could well be {bounds}.")
    say("This judges these two files. Another seed of either model may score otherwise.")
    say(f"Signature: {result['signature']}")


def _images(result: Mapping[str, Any]) -> str:
    return count(result["images"], "image") + ("" if result["split"] == UNSPLIT else f" of the {result['split']} split")
