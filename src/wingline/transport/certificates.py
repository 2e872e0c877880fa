"""Generation of a machine's TLS certificate."""

import secrets
from datetime import datetime
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID


def generate_self_signed_certificate(server_name: str) -> tuple[str, str]:
    """Return a PEM certificate and key, valid from 1970 because the clock may be unset."""
    key = ec.generate_private_key(ec.SECP256R1())
    # Trust stores index certificates by subject, so each machine needs a unique one.
    subject = x509.Name(
        [x509.NameAttribute(NameOID.COMMON_NAME, f"Wingline {secrets.token_hex(4)}")]
    )
    names: list[x509.GeneralName] = [x509.DNSName(name) for name in (server_name, "localhost")]
    names += [x509.IPAddress(ip_address(address)) for address in ("127.0.0.1", "::1")]
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(datetime(1970, 1, 1))
        .not_valid_after(datetime(9999, 12, 31, 23, 59, 59))
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        # Not a CA: trusting it must not extend to certificates that its key signs.
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    key_pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return certificate.public_bytes(Encoding.PEM).decode(), key_pem.decode()
