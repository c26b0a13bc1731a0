"""The S3 server (SeaweedFS) of the local cluster and the tests. It reads its credentials from the environment."""

import socket
import subprocess
import time
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

_PORT_FLAGS = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]


def free_ports(count: int) -> list[int]:
    """Each port is left in TIME_WAIT. For a minute, the kernel then gives it only to a server that asks for it.

    A port that was merely closed could go to any outgoing connection before its server has started.
    """
    ports = []
    for _ in range(count):
        with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
            server.accept()[0].close()
            ports.append(server.getsockname()[1])
    return ports


class Seaweed:
    def __init__(self, folder: Path, bucket: str, host: str = "127.0.0.1") -> None:
        self._folder, self._bucket, self._host, self._ports = folder, bucket, host, free_ports(len(_PORT_FLAGS))
        self.endpoint = f"http://{host}:{self._ports[0]}"

    def __enter__(self) -> "Seaweed":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        command = ["weed", "server", "-s3", f"-dir={self._folder}", f"-ip={self._host}", f"-ip.bind={self._host}"]
        command += [
            "-master.telemetry=false",
            "-s3.port.iceberg=0",
            "-master.volumeSizeLimitMB=1024",
            "-volume.max=500",
        ]
        command += [f"{flag}={port}" for flag, port in zip(_PORT_FLAGS, self._ports, strict=True)]
        with (self._folder / "log").open("a") as log:
            self._server = subprocess.Popen(command, stdout=log, stderr=log, cwd=self._folder)
        try:
            self._make_bucket()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        self._server.kill()
        self._server.wait()

    def _make_bucket(self) -> None:
        client = boto3.client("s3", endpoint_url=self.endpoint, config=Config(retries={"total_max_attempts": 1}))
        for _ in range(240):
            if self._server.poll() is not None:
                break
            try:
                if not client.list_buckets()["Buckets"]:
                    client.create_bucket(Bucket=self._bucket)
                client.put_object(Bucket=self._bucket, Key="ready", Body=b"x" * 4096)
                return
            except (BotoCoreError, ClientError):
                time.sleep(0.5)
        raise RuntimeError(f"SeaweedFS did not start:\n{(self._folder / 'log').read_text()[-2000:]}")
