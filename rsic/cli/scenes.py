"""What `rsic caption` does and says for whole scenes."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from rsic.captioner import Captioner
from rsic.cli.captions import write
from rsic.cli.display import Display
from rsic.errors import count
from rsic.scenes.captioning import Feature, Tally, caption_scene, find_scenes
from rsic.scenes.geojson import geojson_lines
from rsic.scenes.tiling import TileSize
from rsic.store import open_store

if TYPE_CHECKING:
    from rsic.pipeline.archive import RayOptions


def write_scenes(
    captioner: Captioner,
    paths: list[str],
    tile: str,
    output: str | None,
    distributed: "RayOptions | None",
    display: Display,
) -> int:
    """Gives how many scenes failed."""
    size, scenes, tallies = TileSize.of(tile), find_scenes(captioner, paths), list[Tally]()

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
        write(geojson_lines(features(), tallies), output, lambda: any(t.captioned or not t.error for t in tallies))
    whole = [tally for tally in tallies if not tally.error]
    captioned, empty, unfamiliar = (sum(getattr(t, key) for t in whole) for key in ("captioned", "empty", "unfamiliar"))
    where = f" into {output}" if output and whole else ""
    display.stage(
        f"Captioned {count(captioned, 'tile')} of {count(len(whole), 'scene')}{where}, "
        f"and skipped {empty:,} empty. Unlike the training images: {unfamiliar:,}."
    )
    return len(tallies) - len(whole)
