"""Ray's real autoscaler for the local cluster. The workers that it adds are processes of this machine."""

import json
from pathlib import Path
from typing import Any

from cluster.seaweed import free_ports
from cluster.shape import Shape

# Ray's provider for one machine knows the head by this id and type.
_HEAD_ID, _HEAD_TYPE = "f" * 51 + "00000", "ray.head.default"
_UNUSED_LISTS = (
    "cluster_synced_files",
    "initialization_commands",
    "setup_commands",
    "head_setup_commands",
    "worker_setup_commands",
    "head_start_ray_commands",
    "worker_start_ray_commands",
)


def autoscaler_variables(shape: Shape) -> dict[str, str]:
    return {
        "RAY_FAKE_CLUSTER": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": _HEAD_ID,
        "RAY_CLOUD_INSTANCE_ID": _HEAD_ID,
        "RAY_enable_autoscaler_v2": str(int(shape.autoscaler == "v2")),
    }


def autoscaler_options(file: Path, shape: Shape, object_store_bytes: int) -> dict[str, Any]:
    """Write the cluster's file, and give the head's options that go with it."""
    (port,) = free_ports(1)
    provider = {
        # By its own type's name, autoscaler v2 would look for a file that Ray's wheel lacks.
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "gcs_address": f"127.0.0.1:{port}",
        "launch_multiple": shape.autoscaler == "v2",
        **dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True),
    }
    worker = {"CPU": shape.cpus, "object_store_memory": object_store_bytes} | (
        {"GPU": shape.gpus} if shape.gpus else {}
    )
    cluster = {
        "cluster_name": "rsic",
        "provider": provider,
        "max_workers": shape.workers,
        "upscaling_speed": shape.workers,
        "idle_timeout_minutes": shape.idle_seconds / 60,
        "head_node_type": _HEAD_TYPE,
        "available_node_types": {
            _HEAD_TYPE: {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": worker, "node_config": {}, "min_workers": 0, "max_workers": shape.workers},
        },
        **{key: [] for key in _UNUSED_LISTS},
        **{key: {} for key in ("auth", "docker", "file_mounts")},
    }
    file.write_text(json.dumps(cluster, indent=1))
    return {"gcs_server_port": port, "autoscaling_config": str(file)}
