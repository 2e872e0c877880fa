"""Client authentication for servers that listen on a non-loopback address."""

import base64
import logging
import socket
import ssl
from typing import Literal

from wingline.errors import InputError
from wingline.files import read_bytes
from wingline.transport.addresses import is_loopback
from wingline.transport.credentials import (
    CERTIFICATE_FILE,
    KEY_FILE,
    compare_secrets,
    ensure_local_credentials,
    get_credentials_directory,
)
from wingline.transport.rate_limit import RateLimiter

log = logging.getLogger(__name__)

Role = Literal["operator", "viewer"]


class Authenticator:
    """A server's TLS identity, and the check of its clients' secrets."""

    def __init__(self) -> None:
        directory = get_credentials_directory()
        try:
            self.credentials = ensure_local_credentials(directory)
            self.private_key = read_bytes(directory / KEY_FILE, 1)
            self.tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.tls_context.load_cert_chain(directory / CERTIFICATE_FILE, directory / KEY_FILE)
        except (InputError, ssl.SSLError) as error:
            cause = error if isinstance(error, InputError) else f"{directory / KEY_FILE} is damaged"
            raise InputError(
                f"{cause}: `wingline credentials --renew` generates new credentials"
            ) from error
        self._viewer_password = self.credentials.viewer_password
        self._warning_limiter = RateLimiter(1, period_s=10)

    def authenticate_header(self, authorization: str) -> Role | None:
        """Return the role for a Bearer or Basic header's secret, or None. Ignore the username."""
        scheme, _, secret = authorization.strip().partition(" ")
        if scheme.lower() == "basic":
            try:
                secret = base64.b64decode(secret).decode().partition(":")[2]
            except ValueError:
                return None
        elif scheme.lower() != "bearer":
            return None
        if compare_secrets(self.credentials.token, secret.strip()):
            return "operator"
        return "viewer" if compare_secrets(self._viewer_password, secret.strip()) else None

    def log_auth_failure(self, protocol: str, host: str) -> None:
        """Log a warning, rate-limited so that unauthenticated clients cannot flood the log."""
        if self._warning_limiter.try_acquire():
            log.warning("refused %s from %s: missing or wrong credentials", protocol, host)


def create_authenticator(listener: socket.socket) -> Authenticator | None:
    """Return None if `listener` is on loopback, where clients need no credentials."""
    return None if is_loopback(listener) else Authenticator()
