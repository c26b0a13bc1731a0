"""SPICE, by pycocoevalcap's jar. Its Python wrapper would download CoreNLP unasked, and write into site-packages."""

import json
from collections.abc import Sequence

import numpy as np

from rsic.data.dataset import Words
from rsic.metrics.base import ExternalMetric
from rsic.metrics.java import Jar, JavaError, java_release, packaged_file
from rsic.metrics.ngrams import Floats

START_SECONDS, SECONDS_FOR_A_CAPTION = 600, 2
# The jar writes its output through Java's JavaScript engine, which later releases lack.
NEWEST_JAVA = 14

_CORENLP = ("spice/lib/stanford-corenlp-3.6.0.jar", "spice/lib/stanford-corenlp-3.6.0-models.jar")


class Spice(ExternalMetric):
    def check(self) -> None:
        if not all(packaged_file(name).is_file() for name in _CORENLP):
            raise JavaError(
                "its CoreNLP files are not installed. Run `python -m pycocoevalcap.spice.get_stanford_models`; "
                f"it also needs Java 8 to {NEWEST_JAVA}."
            )
        if (release := java_release()) > NEWEST_JAVA:
            raise JavaError(
                f"it needs Java 8 to {NEWEST_JAVA}, and PATH has {release}. "
                "Run `conda install -c conda-forge openjdk=11`."
            )

    def statistics(self, candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> Floats:
        """A row for each image: its F-score, and 1."""
        images = [
            {"image_id": row, "test": " ".join(words), "refs": [" ".join(reference) for reference in image]}
            for row, (words, image) in enumerate(zip(candidates, references, strict=True))
        ]
        with Jar() as jar:
            (jar.folder / "in.json").write_text(json.dumps(images))
            jar.start(packaged_file("spice/spice-1.0.jar"), "8G", "in.json", "-out", "out.json", "-silent")
            jar.finish(START_SECONDS + SECONDS_FOR_A_CAPTION * (len(candidates) + sum(map(len, references))))
            try:
                rows = json.loads((jar.folder / "out.json").read_bytes())
                scores = {row["image_id"]: row["scores"]["All"] for row in rows}
                return np.array([[scores[row]["f"] or 0.0, 1.0] for row in range(len(images))])
            except (OSError, ValueError, KeyError) as error:
                raise JavaError(
                    f"its jar wrote no usable scores ({type(error).__name__}). Reinstall CoreNLP."
                ) from error
