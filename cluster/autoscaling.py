"""Ray's real autoscaler for the local cluster. The workers that it adds are processes of this machine."""

import json
import os
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

from ray.autoscaler._private.fake_multi_node import node_provider

from cluster.shape import OBJECT_STORE_BYTES, Shape, own_disk
from rsic.pipeline.patches import environment, patched

HEAD_VARIABLES = {
    "RAY_OVERRIDE_NODE_ID_FOR_TESTING": node_provider.FAKE_HEAD_NODE_ID,
    "RAY_CLOUD_INSTANCE_ID": node_provider.FAKE_HEAD_NODE_ID,
    "RAY_NODE_TYPE_NAME": node_provider.FAKE_HEAD_NODE_TYPE,
}
_UNUSED_LISTS = (
    "cluster_synced_files",
    "initialization_commands",
    "setup_commands",
    "head_setup_commands",
    "worker_setup_commands",
    "head_start_ray_commands",
    "worker_start_ray_commands",
)


def start_autoscaler(head: Any, shape: Shape, folder: Path, scratch: str) -> None:
    """The head node must have been started without its monitor process."""
    provider = {
        "type": "external",
        "module": f"{__name__}.{Provider.__name__}",
        "gcs_address": head.gcs_address,
        "launch_multiple": shape.autoscaler == "v2",
        "homes": str(folder / "workers"),
        "scratch": scratch,
        "python_path": os.environ.get("PYTHONPATH", ""),
        **dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True),
    }
    worker = {"CPU": shape.cpus, "GPU": shape.gpus, "object_store_memory": OBJECT_STORE_BYTES}
    head_type = node_provider.FAKE_HEAD_NODE_TYPE
    cluster = {
        "cluster_name": "rsic",
        "provider": provider,
        "max_workers": shape.workers,
        "upscaling_speed": shape.workers,
        "idle_timeout_minutes": shape.idle_seconds / 60,
        "head_node_type": head_type,
        "available_node_types": {
            head_type: {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {
                "resources": {name: amount for name, amount in worker.items() if amount},
                "node_config": {},
                "min_workers": 0,
                "max_workers": shape.workers,
            },
        },
        **{key: [] for key in _UNUSED_LISTS},
        **{key: {} for key in ("auth", "docker", "file_mounts")},
    }
    (file := folder / "head/cluster.json").write_text(json.dumps(cluster, indent=1))
    head._ray_params.autoscaling_config = str(file)
    checkout = str(Path(__file__).parents[1])
    with environment({"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "PYTHONPATH": checkout}):
        head.start_monitor()


class Provider(node_provider.FakeMultiNodeProvider):
    """Each node gets its own folder. In Ray's shared one, a new worker deletes the others' copy of a job's files."""

    def _create_node_with_resources_and_labels(self, *arguments: Any) -> None:
        with self.lock:
            settings, number = self.provider_config, str(self._next_node_id + 1)
            (home := Path(settings["homes"], number)).mkdir(parents=True)
            folder = f"{settings['scratch']}/{number}"
            with (
                patched("ray._private.parameter:RayParams", lambda params: partial(params, temp_dir=folder)),
                environment(own_disk(home) | {"PYTHONPATH": settings["python_path"]}),
                chdir(home),
            ):
                super()._create_node_with_resources_and_labels(*arguments)
