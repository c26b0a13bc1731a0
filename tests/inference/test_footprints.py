import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio.crs import CRS
from rasterio.windows import Window

from rsic.inference.footprints import footprints
from tests.rasters import from_origin

EARTH = pyproj.Geod(ellps="WGS84")


def footprint(crs, left, top, width, height=None):
    """Of a tile in map units. Whatever it is, it must be valid, anticlockwise and on the map."""
    place = from_origin(left, top, width / 10, (height or width) / 10)
    (found,) = footprints(type("Scene", (), {"crs": CRS.from_epsg(crs), "transform": place}), [Window(0, 0, 10, 10)])
    parts = shapely.get_parts(shape := shapely.geometry.shape(found))
    assert shape.is_valid and all(part.exterior.is_ccw for part in parts) and np.abs(shape.bounds).max() <= 180
    return shape


def area(shape):
    return abs(EARTH.geometry_area_perimeter(shapely.segmentize(shape, 0.01))[0])


def true_area(crs, left, top, side):
    outline = shapely.segmentize(shapely.box(left, top - side, left + side, top), side / 50).exterior
    return abs(
        EARTH.polygon_area_perimeter(*pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(*outline.xy))[0]
    )


@pytest.mark.parametrize(
    ("crs", "latitude"), [(32760, -17), (3857, -17), (3413, 70), (3031, -78), (3338, 52), (6933, -17), (4326, -17)]
)
@pytest.mark.parametrize("longitude", [180, -180])
def test_a_tile_across_the_antimeridian_is_cut_there(crs, latitude, longitude):
    x, y = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(longitude, latitude)
    side = 0.01 if crs == 4326 else 1000
    shape = footprint(crs, *(tile := (x - 0.4 * side, y + side / 2, side)))
    assert len(shape.geoms) == 2 and all(np.ptp(part.exterior.xy[0]) < 0.1 for part in shape.geoms)
    assert area(shape) == pytest.approx(true_area(crs, *tile), rel=1e-3)


def test_a_grid_from_0_to_360_is_moved_onto_the_map():
    assert footprint(4326, 200, 10, 1).bounds == (-160, 9, -159, 10)
    assert footprint(4326, 179, 10, 1).bounds == (179, 9, 180, 10)
    assert footprint(4326, 180, 10, 1).bounds == (-180, 9, -179, 10)
    assert [part.bounds for part in footprint(4326, 10, 90, 300, 180).geoms] == [
        (10, -90, 180, 90),
        (-180, -90, -50, 90),
    ]


@given(st.sampled_from([3413, 3031]), *[st.sampled_from([-2, -1, -0.5, -0.3, 0, 0.01, 1])] * 2)
def test_a_tile_on_or_near_a_pole_covers_its_own_ground(crs, across, down):
    tile = 1000 * across, -1000 * down, 1000
    assert area(footprint(crs, *tile)) == pytest.approx(true_area(crs, *tile), rel=0.03)
