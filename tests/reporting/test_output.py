"""`rsic report -o`."""

import pytest

from rsic.store import open_store
from tests.helpers import call_rsic


@pytest.mark.parametrize("place", ["tmp_path", "s3"])
def test_a_users_file_is_replaced_only_on_request(swept, place, request):
    paper = open_store(request.getfixturevalue(place))
    paper.write("report.tex", b"my paper")
    command = ["report", "tiny", "--store", swept[1], "-o", paper.address()]
    done = call_rsic(*command)
    assert done.exit_code == 2 and "report.tex" in done.stderr and "--overwrite" in done.stderr
    assert paper.names("") == ["report.tex"] and paper.read("report.tex") == b"my paper"
    assert call_rsic(*command, "--format", "md").exit_code == 0 and paper.read("report.tex") == b"my paper"
    assert call_rsic(*command, "--overwrite").exit_code == 0 and b"tabular" in paper.read("report.tex")


def test_the_runs_own_folder_is_written_again(store):
    (store / "runs/tiny/report.tex").write_text("old")
    assert call_rsic("report", "tiny", "--store", store).exit_code == 0
    assert "tabular" in (store / "runs/tiny/report.tex").read_text()
