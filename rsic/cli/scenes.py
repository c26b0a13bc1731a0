"""What `rsic caption` does and says for whole scenes."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from rsic.cli.captions import Target, flagged
from rsic.cli.display import Display
from rsic.errors import count
from rsic.inference.captioner import UNLIKE, Captioner
from rsic.inference.scale import TileSize
from rsic.inference.scenes import Feature, Tally, caption_scene, find_scenes, geojson_lines
from rsic.inference.screening import BLANK
from rsic.store import open_store

if TYPE_CHECKING:
    from rsic.pipeline.archive import RayOptions


def write_scenes(
    captioner: Captioner,
    paths: list[str],
    tile: str | None,
    target: Target,
    distributed: "RayOptions | None",
    display: Display,
) -> int:
    """Gives how many scenes failed."""
    size, output = TileSize.of(tile) if tile else None, target.address
    scenes, tallies = find_scenes(captioner, paths), list[Tally]()

    def ended(tally: Tally) -> None:
        tallies.append(tally)
        if tally.error:
            kept = (
                f" Its first {count(tally.captioned, 'tile')} stand in the output."
                if tally.captioned and not distributed
                else ""
            )
            display.error(f"{tally.scene} {tally.error}.{kept}")
        if len(scenes) > 1:
            display.counted("Captioning", "scenes", len(tallies), len(scenes))

    def features() -> Iterator[Feature]:
        advance = partial(display.counted, "Captioning", "tiles") if len(scenes) == 1 else lambda *_: None
        for scene in scenes:
            yield from caption_scene(captioner, scene, size, tally := Tally(scene.label), advance)
            ended(tally)

    if distributed and output:
        from rsic.pipeline.archive import caption_archive

        (folder := open_store(output)).check_writable("--output")
        for tally in caption_archive(captioner, scenes, size, folder, distributed, display):
            ended(tally)
    else:
        target.write(geojson_lines(features(), tallies), lambda: any(t.captioned or not t.error for t in tallies))
    whole = [tally for tally in tallies if not tally.error]
    # A tally that release 0.1.0 stored has no reasons.
    reasons = sum((Counter(tally.reasons or {UNLIKE: tally.unfamiliar}) for tally in whole), Counter[str]())
    captioned, empty = sum(tally.captioned for tally in whole) - reasons[BLANK], sum(tally.empty for tally in whole)
    where = f" into {output}" if output and whole else ""
    display.stage(
        f"Captioned {count(captioned, 'tile')} of {count(len(whole), 'scene')}{where}, "
        f"and skipped {empty:,} empty.{flagged(reasons)}"
    )
    return len(tallies) - len(whole)
