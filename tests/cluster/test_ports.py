import socket
import sys

import pytest

from cluster.seaweed import free_ports


@pytest.mark.skipif(sys.platform != "linux", reason="it tests how Linux chooses ports")
def test_a_free_port_goes_only_to_the_server_that_asks_for_it():
    ports = free_ports(50)
    for _ in range(3_000):
        with socket.create_server(("127.0.0.1", 0)) as other:
            assert other.getsockname()[1] not in ports
    for port in ports:
        socket.create_server(("127.0.0.1", port)).close()
