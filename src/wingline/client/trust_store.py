"""The credentials of paired machines, indexed by certificate instead of by address."""

import shutil
from pathlib import Path

from wingline.errors import AccessError, InputError
from wingline.files import get_data_directory, read_bytes
from wingline.transport.credentials import CERTIFICATE_FILE, Credentials, get_credentials_directory

_ADDRESS_FILE = "address"


def load_peer_credentials(machine_id: str, address: str) -> Credentials:
    """Load the credentials for `machine_id`, which is a paired machine or this one."""
    hint = f"give the code from its `wingline credentials` to `wingline pair {address}`"
    for directory in (get_data_directory("paired") / machine_id, get_credentials_directory()):
        if (directory / CERTIFICATE_FILE).exists():
            try:
                credentials = Credentials.load(directory)
            except InputError as error:
                raise AccessError(f"{error}: {hint}") from error
            if credentials.machine_id == machine_id:
                return credentials
    raise AccessError(f"not paired with {address}: {hint}")


def save_pairing(address: str, credentials: Credentials) -> Path:
    directory = get_data_directory("paired") / credentials.machine_id
    directory.mkdir(0o700, parents=True, exist_ok=True)
    credentials.save(directory, {_ADDRESS_FILE: address})
    return directory


def list_pairings() -> dict[Path, str]:
    """Return each pairing's directory, and the address that it was created with."""
    files = sorted(get_data_directory("paired").glob(f"*/{_ADDRESS_FILE}"))
    return {file.parent: read_bytes(file, 1).decode(errors="replace") for file in files}


def remove_pairing(name: str) -> None:
    """Delete the pairings whose address or machine id is `name`."""
    directories = [
        path for path, address in list_pairings().items() if name in (address, path.name)
    ]
    if not directories:
        raise InputError(f"not paired with {name}: `wingline pair --list` shows the pairings")
    for directory in directories:
        shutil.rmtree(directory)
