"""Digest authentication for RTSP (RFC 2069), which all players with password support implement.

A URL that is given to a player may be logged or shown. `playable_url` therefore puts temporary
credentials in it: a recent nonce as the username, and a password derived from that nonce.
"""

import hashlib
import re
import secrets
import time

from wingline.streaming.rtsp_messages import RtspRequest
from wingline.transport.auth import Authenticator
from wingline.transport.credentials import Credentials, compare_secrets, derive_secret

VIEWER_USERNAME = "viewer"
TEMPORARY_PASSWORD_TTL_S = 30

_REALM_PREFIX = "Wingline "


def derive_temporary_password(credentials: Credentials, nonce: str) -> str:
    return derive_secret(credentials.viewer_password, f"pass {nonce}")


def parse_digest_challenge(header: str) -> str | None:
    """Return the nonce of a Wingline server's challenge, or None."""
    match = re.match(rf'Digest realm="{_REALM_PREFIX}\w+", nonce="([0-9a-z.]{{1,100}})"', header)
    return match[1] if match else None


class DigestAuthenticator:
    """Each connection has its own nonce, so a captured response cannot be replayed on another."""

    def __init__(self, authenticator: Authenticator, temporary_password_ttl_s: float) -> None:
        self._authenticator, self._credentials = authenticator, authenticator.credentials
        self._realm = _REALM_PREFIX + authenticator.credentials.machine_id
        self._ttl_s = temporary_password_ttl_s
        self._key = secrets.token_hex(16)
        self._start_s = time.monotonic()  # The wall clock may be wrong, and may jump.

    def generate_nonce(self) -> str:
        stamp = f"{time.monotonic() - self._start_s:.0f}.{secrets.token_hex(4)}"
        return f"{stamp}.{derive_secret(self._key, stamp)}"

    def build_challenge(self, nonce: str) -> str:
        return f'Digest realm="{self._realm}", nonce="{nonce}"'

    def verify_request(self, nonce: str, request: RtspRequest, host: str) -> bool:
        if not (authorization := request.headers.get("authorization")):
            return False  # A player's first request has no credentials.
        if not (is_valid := self._is_valid_authorization(nonce, request.method, authorization)):
            self._authenticator.log_auth_failure("RTSP", host)
        return is_valid

    def _is_valid_authorization(self, nonce: str, method: str, authorization: str) -> bool:
        if authorization.startswith("Bearer "):
            return self._authenticator.authenticate_header(authorization) is not None
        fields = dict(re.findall(r'\b(username|uri|response)="([^"]*)"', authorization))
        username = fields.get("username", "")
        if username == VIEWER_USERNAME:
            password = self._credentials.viewer_password
        elif self._is_recent_nonce(username):
            password = derive_temporary_password(self._credentials, username)
        else:
            return False
        ha1 = _compute_md5(username, self._realm, password)
        expected = _compute_md5(ha1, nonce, _compute_md5(method, fields.get("uri", "")))
        return compare_secrets(expected, fields.get("response", "").lower())

    def _is_recent_nonce(self, text: str) -> bool:
        stamp, _, signature = text.rpartition(".")
        if not compare_secrets(derive_secret(self._key, stamp), signature):
            return False
        return time.monotonic() - self._start_s - int(stamp.partition(".")[0]) < self._ttl_s


def _compute_md5(*parts: str) -> str:
    return hashlib.md5(":".join(parts).encode("latin-1")).hexdigest()
