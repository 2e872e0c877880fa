"""Pairing with servers on a non-loopback address, each with its own credentials."""

import socket
import ssl
import threading
from contextlib import contextmanager, suppress

import pytest

from tests.support import allocate_tcp_port, invoke_wingline, run_wingline
from wingline.client import channel, trust_store
from wingline.client.detector import DetectorClient
from wingline.client.pairing import pair_with_host
from wingline.errors import AccessError, InputError, WinglineError
from wingline.transport.credentials import ensure_local_credentials
from wingline.transport.grpc_server import run_grpc_server
from wingline.v1 import detector_pb2, detector_pb2_grpc


class RecordingServicer(detector_pb2_grpc.DetectorServicer):
    def __init__(self, name):
        self.name, self.received = name, []

    def GetStatus(self, request, context):
        self.received.append(dict(context.invocation_metadata()))
        return detector_pb2.DetectorStatus(backend=self.name)


@contextmanager
def run_server(directory, port=0, host="0.0.0.0"):
    service, add_servicer = (
        RecordingServicer(directory.name),
        detector_pb2_grpc.add_DetectorServicer_to_server,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WINGLINE_CREDENTIALS", str(directory))
        with run_grpc_server(add_servicer, service, detector_pb2.DESCRIPTOR, host, port) as port:
            patch.undo()
            service.address = f"127.0.0.1:{port}"
            service.code = ensure_local_credentials(directory).pairing_code
            yield service


def fetch_server_name(address):
    with DetectorClient(address) as client:
        return client.status().backend


def fetch_name_with_retry(client):
    with suppress(WinglineError):
        client.status()
    return client.status().backend


@pytest.mark.slow
def test_pair_command_adds_lists_and_removes_pairings(tmp_path):
    with run_server(tmp_path / "north") as north, run_server(tmp_path / "south") as south:
        with pytest.raises(AccessError, match=f"not paired.*`wingline pair {north.address}`"):
            fetch_server_name(north.address)
        assert not north.received
        assert run_wingline("pair", north.address, input=f"{north.code}\n").returncode == 0
        assert run_wingline("pair", south.address, south.code).returncode == 0
        assert (fetch_server_name(north.address), fetch_server_name(south.address)) == (
            "north",
            "south",
        )
        assert len(invoke_wingline("pair", "--list").stdout.splitlines()) == 2
        assert invoke_wingline("pair", "--forget", north.address).returncode == 0
        with pytest.raises(AccessError):
            fetch_server_name(north.address)


def test_pairing_survives_a_change_of_address(tmp_path):
    with run_server(tmp_path / "south") as south:
        pair_with_host(south.address, south.code)
    with run_server(tmp_path / "south") as moved:
        assert fetch_server_name(moved.address.replace("127.0.0.1", "localhost")) == "south"


def test_wrong_code_is_not_saved(tmp_path):
    other = ensure_local_credentials(tmp_path / "other").pairing_code
    with run_server(tmp_path / "drone") as drone:
        for code in (other, drone.code[:31] + other[31:]):
            with pytest.raises(InputError, match="not the code of"):
                pair_with_host(drone.address, code)
    assert not trust_store.list_pairings()


def test_unreachable_host_is_not_saved():
    with pytest.raises(WinglineError, match="cannot reach"):
        pair_with_host(f"127.0.0.1:{allocate_tcp_port()}", ensure_local_credentials().pairing_code)
    assert not trust_store.list_pairings()


def test_plaintext_loopback_server_is_not_saved(tmp_path):
    with (
        run_server(tmp_path, host="127.0.0.1") as local,
        pytest.raises(InputError, match="needs no pairing"),
    ):
        pair_with_host(local.address, local.code)
    assert not trust_store.list_pairings()


def test_client_switches_between_tls_and_plaintext_at_one_address(tmp_path):
    port = allocate_tcp_port()
    with DetectorClient(f"127.0.0.1:{port}") as client:
        with run_server(tmp_path / "compose", port) as compose:
            pair_with_host(compose.address, compose.code)
            assert client.status().backend == "compose"
        with run_server(tmp_path / "up", port, "127.0.0.1") as up:
            assert fetch_name_with_retry(client) == "up"
            assert "authorization" not in up.received[0]
        with run_server(tmp_path / "compose", port):
            assert fetch_name_with_retry(client) == "compose"


def test_other_server_at_a_paired_address_receives_no_call(tmp_path):
    port = allocate_tcp_port()
    with DetectorClient(f"127.0.0.1:{port}") as client:
        with run_server(tmp_path / "drone", port) as drone:
            pair_with_host(drone.address, drone.code)
            client.status()
        # The other server has a different certificate but the same token, so it records any call.
        ensure_local_credentials(tmp_path / "other")
        (tmp_path / "other/token").write_bytes((tmp_path / "drone/token").read_bytes())
        with run_server(tmp_path / "other", port) as other:
            with pytest.raises(AccessError, match="not paired"):
                fetch_name_with_retry(client)
            assert not other.received


def test_pairing_sends_nothing_to_a_server_with_another_certificate(tmp_path):
    ensure_local_credentials(tmp_path)
    tls, received = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    tls.load_cert_chain(tmp_path / "certificate.pem", tmp_path / "key.pem")

    def record_client_data():
        with suppress(OSError), tls.wrap_socket(listener.accept()[0], True) as connection:
            received.append(connection.recv(1000))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=record_client_data)).start()
        with pytest.raises(InputError, match="not the code of"):
            pair_with_host(
                f"127.0.0.1:{listener.getsockname()[1]}", ensure_local_credentials().pairing_code
            )
        thread.join()
    assert not any(received)


def test_remote_plaintext_server_is_never_called(tmp_path, monkeypatch):
    monkeypatch.setattr(channel, "is_loopback", lambda connection: False)
    with run_server(tmp_path, host="127.0.0.1") as server:
        with pytest.raises(WinglineError, match=r"no TLS|cannot reach"):
            fetch_server_name(server.address)
        assert not server.received


def test_wrong_stored_token_is_rejected_until_paired_again(tmp_path):
    with run_server(tmp_path) as drone:
        directory = pair_with_host(drone.address, drone.code)
        (directory / "token").write_text(ensure_local_credentials().token)
        with pytest.raises(AccessError, match=r"refuses.*wingline pair"):
            fetch_server_name(drone.address)
        pair_with_host(drone.address, drone.code)
        assert fetch_server_name(drone.address) == tmp_path.name


def test_renewal_revokes_a_pairing_until_paired_again(tmp_path):
    with run_server(tmp_path) as drone:
        pair_with_host(drone.address, drone.code)
    ensure_local_credentials(tmp_path, renew=True)
    with run_server(tmp_path) as drone:
        with pytest.raises(AccessError, match="not paired"):
            fetch_server_name(drone.address)
        pair_with_host(drone.address, drone.code)
        assert fetch_server_name(drone.address) == tmp_path.name
