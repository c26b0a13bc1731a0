from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsic.reporting.charts import FULL_WIDTH, HEIGHT, PLAIN, Chart, Series, spread

values = st.floats(1e-6, 1e6).map(lambda value: float(f"{value:.6g}"))


@given(st.lists(st.tuples(values, values), min_size=1, max_size=6), st.booleans())
def test_every_point_and_a_few_ticks_lie_within_the_chart(points, is_log):
    chart = Chart("", "", [Series("", PLAIN, points)], log_x=is_log, log_y=is_log)
    assert all(0 <= chart.x(x) <= FULL_WIDTH and 0 <= chart.y(y) <= HEIGHT for x, y in points)
    assert 1 <= len(chart.y_axis.ticks) <= 14 and all(0 <= chart.y(tick) <= HEIGHT for tick in chart.y_axis.ticks)


@given(st.lists(st.tuples(st.floats(0, 1), st.sampled_from([0.06, 0.12])), min_size=1, max_size=8).map(sorted))
def test_labels_keep_their_order_and_neither_overlap_nor_leave_the_chart(boxes):
    wanted, heights = zip(*boxes, strict=True)
    edges = [(y - height / 2, y + height / 2) for y, height in zip(spread(wanted, heights), heights, strict=True)]
    assert all(below[1] <= above[0] + 1e-9 for below, above in pairwise([(0, 0), *edges, (1, 1)]))


def test_a_label_moves_only_as_far_as_it_must():
    assert spread([0.2, 0.6, 0.62], [0.1] * 3) == pytest.approx([0.2, 0.56, 0.66])
