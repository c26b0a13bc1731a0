from hypothesis import given
from hypothesis import strategies as st

from rsic.reporting.charts import HEIGHT, WIDTH, Chart, Series

values = st.floats(1e-6, 1e6).map(lambda value: float(f"{value:.6g}"))


@given(st.lists(st.tuples(values, values), min_size=1, max_size=6), st.booleans())
def test_every_point_and_a_few_ticks_lie_within_the_chart(points, is_log):
    chart = Chart("", "", [Series("", 0, points)], log_x=is_log, log_y=is_log)
    assert all(0 <= chart.x(x) <= WIDTH and 0 <= chart.y(y) <= HEIGHT for x, y in points)
    assert 1 <= len(chart.y_axis.ticks) <= 14 and all(0 <= chart.y(tick) <= HEIGHT for tick in chart.y_axis.ticks)
