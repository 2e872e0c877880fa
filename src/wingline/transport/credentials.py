"""A machine's certificate and secrets, and the directory that stores them."""

import base64
import hashlib
import hmac
import logging
import os
import re
import secrets
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from wingline.errors import InputError, WinglineError
from wingline.files import (
    decode_text,
    get_data_directory,
    lock_directory,
    read_bytes,
    write_atomically,
)

log = logging.getLogger(__name__)

TLS_SERVER_NAME = "wingline"
"""The name in every certificate. Clients pin the certificate and ignore the server's address."""
CERTIFICATE_FILE, KEY_FILE, TOKEN_FILE = "certificate.pem", "key.pem", "token"
TOKEN_PREFIX = "wl1"
"""The format version at the start of each token and pairing code."""

_SECRET_PATTERN = "[a-z2-7]{26}"


def _encode_base32(content: bytes) -> str:
    """Encode the first 128 bits in lowercase base32, which needs no URL or shell quoting."""
    return base64.b32encode(content[:16]).decode().rstrip("=").lower()


def derive_secret(secret: str, purpose: str) -> str:
    """Derive a secret for `purpose` with HMAC, from which `secret` cannot be recovered."""
    return _encode_base32(hmac.digest(secret.encode(), purpose.encode(), "sha256"))


def compare_secrets(secret: str, candidate: str) -> bool:
    return hmac.compare_digest(secret.encode(), candidate.encode(errors="replace"))


def compute_machine_id(certificate: str) -> str:
    return _encode_base32(_hash_certificate(certificate))


def _hash_certificate(certificate: str) -> bytes:
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).digest()


def parse_pairing_code(code: str) -> tuple[str, str]:
    """Return the machine id and the token in `code`, ignoring case and whitespace."""
    normalized = "".join(code.removeprefix("\ufeff").lower().split())
    match = re.fullmatch(f"{TOKEN_PREFIX}-({_SECRET_PATTERN})-({_SECRET_PATTERN})", normalized)
    if not match:
        raise InputError(
            f"not a pairing code: expected {TOKEN_PREFIX}-..., from `wingline credentials`"
        )
    return match[1], f"{TOKEN_PREFIX}-{match[2]}"


@dataclass(frozen=True)
class Credentials:
    """A client's credentials for one server. The server also needs the private key."""

    certificate: str
    token: str = field(repr=False)

    @classmethod
    def load(cls, directory: Path) -> Credentials:
        certificate, token = (
            decode_text(read_bytes(directory / name, 1)).strip()
            for name in (CERTIFICATE_FILE, TOKEN_FILE)
        )
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificate)
            _hash_certificate(certificate)
        except (ssl.SSLError, ValueError, TypeError) as error:
            raise InputError(f"{directory / CERTIFICATE_FILE} is damaged") from error
        if not re.fullmatch(f"{TOKEN_PREFIX}-{_SECRET_PATTERN}", token):
            raise InputError(f"{directory / TOKEN_FILE} is damaged, or from another version")
        return cls(f"{certificate}\n", token)

    def save(self, directory: Path, extra_files: Mapping[str, str]) -> None:
        """Write the certificate last, so that its presence marks `directory` as complete."""
        files = {**extra_files, TOKEN_FILE: self.token, CERTIFICATE_FILE: self.certificate}
        for name, text in files.items():
            with write_atomically(directory / name) as temp_path:
                temp_path.chmod(0o600)
                if os.name == "posix" and os.geteuid() == 0:
                    # A container that runs as root must not lock others out of a shared directory.
                    os.chown(temp_path, directory.stat().st_uid, directory.stat().st_gid)
                temp_path.write_text(text, "utf-8")

    @property
    def machine_id(self) -> str:
        return compute_machine_id(self.certificate)

    @property
    def fingerprint(self) -> str:
        """The certificate's SHA-256 digest in hexadecimal, as browsers display it."""
        return _hash_certificate(self.certificate).hex()

    @property
    def viewer_password(self) -> str:
        return derive_secret(self.token, "viewer")

    @property
    def pairing_code(self) -> str:
        return f"{TOKEN_PREFIX}-{self.machine_id}-{self.token.removeprefix(f'{TOKEN_PREFIX}-')}"


def get_credentials_directory() -> Path:
    return Path(os.environ.get("WINGLINE_CREDENTIALS") or get_data_directory("credentials"))


def ensure_local_credentials(directory: Path | None = None, renew: bool = False) -> Credentials:
    """Load this machine's credentials. Generate them first if absent, or if `renew` is set."""
    directory = directory or get_credentials_directory()
    certificate = directory / CERTIFICATE_FILE
    try:
        if renew or not certificate.exists():
            directory.mkdir(0o700, parents=True, exist_ok=True)
            with lock_directory(directory):
                if renew or not certificate.exists():
                    _generate_credentials(directory)
    except OSError as error:
        raise WinglineError(f"cannot store credentials in {directory}: {error.strerror}") from error
    return Credentials.load(directory)


def _generate_credentials(directory: Path) -> None:
    from wingline.transport.certificates import generate_self_signed_certificate

    certificate, key = generate_self_signed_certificate(TLS_SERVER_NAME)
    (directory / CERTIFICATE_FILE).unlink(missing_ok=True)
    token = f"{TOKEN_PREFIX}-{_encode_base32(secrets.token_bytes(16))}"
    Credentials(certificate, token).save(directory, {KEY_FILE: key})
    log.info("generated credentials in %s: `wingline credentials` shows them", directory)
