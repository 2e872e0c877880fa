import socket
from contextlib import closing

import pytest

from wingline.runtime.rehearsal.ground_link import SimulatedGroundLink


@pytest.fixture
def connection():
    """The link, and the ground's and the drone's ends of a connection through it."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        with (
            closing(SimulatedGroundLink({port})) as link,
            socket.create_connection((link.host, port), timeout=30) as ground,
            server.accept()[0] as drone,
        ):
            yield link, ground, drone


def test_data_is_forwarded_in_both_directions(connection):
    _, ground, drone = connection
    ground.sendall(b"hold")
    drone.sendall(b"status")
    assert (drone.recv(9), ground.recv(9)) == (b"hold", b"status")


def test_data_sent_during_an_outage_never_arrives(connection):
    link, ground, drone = connection
    link.start_outage(600)
    ground.sendall(b"land")
    drone.settimeout(0.2)
    with pytest.raises(TimeoutError):
        drone.recv(9)
    link.close()
    drone.settimeout(30)
    assert drone.recv(9) == b""
