import ssl
import subprocess
from datetime import UTC, datetime

import pytest
from cryptography import x509

from tests.support import WINGLINE_COMMAND
from wingline.errors import InputError
from wingline.transport.auth import Authenticator
from wingline.transport.credentials import (
    ensure_local_credentials,
    get_credentials_directory,
    parse_pairing_code,
)


def test_concurrent_processes_generate_one_set_of_private_files():
    processes = [
        subprocess.Popen([*WINGLINE_COMMAND, "credentials"], stdout=subprocess.PIPE, text=True)
        for _ in range(4)
    ]
    assert {process.communicate()[0] for process in processes} == {
        f"{ensure_local_credentials().pairing_code}\n"
    }
    modes = {
        file.name: file.stat().st_mode & 0o777 for file in get_credentials_directory().iterdir()
    }
    assert modes == dict.fromkeys(["certificate.pem", "key.pem", "token"], 0o600)
    assert isinstance(Authenticator().tls_context, ssl.SSLContext)  # The key matches.


def test_complete_directory_is_not_written_to(tmp_path, monkeypatch):
    generated = ensure_local_credentials(tmp_path / "generated")
    (secret_directory := tmp_path / "secret").mkdir()
    for file in (tmp_path / "generated").iterdir():
        (secret_directory / file.name).symlink_to(file)
    written_ns = secret_directory.stat().st_mtime_ns
    monkeypatch.setenv("WINGLINE_CREDENTIALS", str(secret_directory))
    assert Authenticator().credentials == generated
    assert secret_directory.stat().st_mtime_ns == written_ns


def test_secrets_are_unique(tmp_path):
    first, second = (ensure_local_credentials(tmp_path / name) for name in "ab")
    assert len({first.token, second.token, first.viewer_password, second.viewer_password}) == 4


def test_repr_omits_the_token():
    credentials = ensure_local_credentials()
    assert credentials.token not in repr(credentials)


def test_certificate_is_valid_from_1970_to_9999():
    certificate = x509.load_pem_x509_certificate(ensure_local_credentials().certificate.encode())
    assert certificate.not_valid_before_utc == datetime.fromtimestamp(0, UTC)
    assert certificate.not_valid_after_utc.year == 9999


@pytest.mark.parametrize("name", ["certificate.pem", "key.pem", "token"])
@pytest.mark.parametrize("content", [b"", b"\xff\x00 torn"])
def test_corrupt_file_is_an_error_until_renewed(name, content):
    ensure_local_credentials()
    (get_credentials_directory() / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} is damaged.*--renew"):
        Authenticator()
    assert (get_credentials_directory() / name).read_bytes() == content
    renewed = ensure_local_credentials(renew=True)
    assert Authenticator().credentials == renewed


def test_only_the_token_and_viewer_password_authenticate():
    authenticator = Authenticator()
    token, password = authenticator.credentials.token, authenticator.credentials.viewer_password
    assert authenticator.authenticate_header(f"bearer {token}") == "operator"
    assert authenticator.authenticate_header(f"Bearer {password}") == "viewer"
    for header in ["", "Bearer", "Bearer é\udc80", "Basic é", "Basic Og==", "Basic /w==", token]:
        assert authenticator.authenticate_header(header) is None
    assert authenticator.authenticate_header(f"Bearer {token[:-1]}") is None


def test_pairing_code_ignores_case_and_whitespace():
    credentials = ensure_local_credentials()
    code = credentials.pairing_code
    for copy in (code, f"\ufeff {code.upper()}\r\n", f"{code[:40]}\n{code[40:]}"):
        assert parse_pairing_code(copy) == (credentials.machine_id, credentials.token)


def test_invalid_pairing_code_is_not_echoed_in_the_error():
    code = ensure_local_credentials().pairing_code
    with pytest.raises(InputError, match="not a pairing code") as caught:
        parse_pairing_code(code[:-1])
    assert code[-20:-1] not in str(caught.value)
