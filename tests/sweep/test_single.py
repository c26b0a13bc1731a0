import pytest
import torch

import rsic
from rsic.sweep.progress import Progress
from tests.helpers import tiny_spec


class Threads(Progress):
    def extracted(self, done, total):
        self.extracting = torch.get_num_threads()

    def trained(self, schedule, key):
        self.training = torch.get_num_threads()


@pytest.mark.parametrize(
    ("settings", "threads"), [({}, (1, 1)), ({"cpus": 2}, (2, 2)), ({"cpus": 3, "cpus_per_trial": 2}, (3, 2))], ids=str
)
def test_train_keeps_to_its_cores_and_gives_the_caller_its_own_setting_back(own_scenes, tmp_path, settings, threads):
    rsic.train(tiny_spec(own_scenes, epochs=1, **settings), tmp_path, progress=(seen := Threads()))
    assert (seen.extracting, seen.training, torch.get_num_threads()) == (*threads, 1)


def test_train_refuses_more_cores_than_it_may_use_and_says_when_it_has_no_gpu(own_scenes, tmp_path, caplog):
    with pytest.raises(rsic.InputError, match="cpus_per_trial is 4, and cpus allows 1"):
        rsic.train(tiny_spec(own_scenes, cpus=1, cpus_per_trial=4), tmp_path)
    rsic.train(tiny_spec(own_scenes, epochs=1, gpus_per_trial=1), tmp_path)
    assert ("trains on the CPU" in caplog.text) != torch.cuda.is_available()


def test_train_shows_its_progress_on_standard_error(own_scenes, tmp_path, capsys):
    trial = rsic.train(tiny_spec(own_scenes, epochs=2), tmp_path)
    out, err = capsys.readouterr()
    assert out == "" and "Extracting features: 20/20 images" in err
    assert f"epoch 1/2, loss {trial['history'][0]['loss']:.3f}" in err and "epoch 2/2" in err
