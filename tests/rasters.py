"""GeoTIFF files to order."""

import warnings

import numpy as np
import rasterio
from PIL import Image
from rasterio.enums import ColorInterp
from rasterio.session import DummySession


def from_origin(west, north, across, down):
    return rasterio.Affine(across, 0, west, 0, -down, north)


UTM = {"crs": "EPSG:32633", "transform": from_origin(500_000, 5_600_000, 0.5, 0.5)}


def geotiff(pixels, meanings=(), palette=None, units=(), **profile):
    """The bytes of [H, W] or [H, W, bands]."""
    bands = np.atleast_3d(pixels).transpose(2, 0, 1)
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    offline = rasterio.Env(session=DummySession())  # or each file starts boto3
    with offline, warnings.catch_warnings(action="ignore"), rasterio.MemoryFile() as file:
        with file.open(**{"driver": "GTiff", "dtype": bands.dtype} | shape | UTM | profile) as raster:
            if meanings:
                raster.colorinterp = [ColorInterp[name] for name in meanings]
            raster.write(bands, window=((0, shape["height"]), (0, shape["width"])))
            if units:
                raster.scales, raster.offsets = zip(*units, strict=True)
            if palette:
                raster.write_colormap(1, palette)
        return file.read()


def mosaic(scenes):
    """Two rows of three images, where the second has no data and the fifth is blank."""
    tiles = [np.asarray(Image.open(scenes / f"images/{number}.png")) for number in range(6)]
    tiles[1], tiles[4] = np.zeros_like(tiles[0]), np.full_like(tiles[0], 255)
    return geotiff(np.vstack([np.hstack(tiles[:3]), np.hstack(tiles[3:])]), nodata=0, tiled=True)
