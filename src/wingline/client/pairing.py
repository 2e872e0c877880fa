"""Pairing with a machine, using the code that its `wingline credentials` prints."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from wingline.client import trust_store
from wingline.client.base import GrpcClient
from wingline.errors import AccessError, InputError, WinglineError
from wingline.registry import DEFAULT_GRPC_PORTS
from wingline.transport.addresses import split_address
from wingline.transport.credentials import Credentials, compute_machine_id, parse_pairing_code

_TIMEOUT_S = 10.0


def pair_with_host(address: str, code: str) -> Path:
    """Verify `code` against a service at `HOST[:PORT]`, save it and return its directory."""
    expected_id, token = parse_pairing_code(code)
    host, port = split_address(address, 0)
    ports = [port] if port else DEFAULT_GRPC_PORTS

    def try_port(port: int) -> Credentials | WinglineError:
        matches: list[Credentials] = []

        def get_credentials(certificate: str) -> Credentials:
            if compute_machine_id(certificate) != expected_id:
                raise AccessError("the certificate does not match the pairing code")
            matches.append(Credentials(certificate, token))
            return matches[0]

        try:
            with GrpcClient(host, port, get_credentials) as client, client.convert_rpc_errors():
                HealthStub(client.channel).Check(HealthCheckRequest(), timeout=_TIMEOUT_S)
        except AccessError:
            hint = "run `wingline credentials` there"
            return InputError(f"that is not the code of {address}: {hint}")
        except WinglineError:
            return WinglineError(f"cannot reach {address}: start its services, then pair")
        return matches[0] if matches else InputError(f"{address} is local and needs no pairing")

    with ThreadPoolExecutor(len(ports)) as pool:
        results = list(pool.map(try_port, ports))
    for result in results:
        if isinstance(result, Credentials):
            return trust_store.save_pairing(address, result)
    errors = [result for result in results if isinstance(result, WinglineError)]
    raise next((error for error in errors if isinstance(error, InputError)), errors[0])
