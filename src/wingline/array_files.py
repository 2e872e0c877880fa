"""A versioned, hashed and compressed container for a JSON header and numpy arrays.

The layout is an 8-byte signature, a big-endian 16-bit format version, the SHA-256 digest of the
body, and the body: a zlib stream of a safetensors document, whose `header` tensor is the JSON.
"""

import hashlib
import struct
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors import SafetensorError

from wingline.errors import InputError
from wingline.settings import convert_validation_errors

MAX_FILE_MB = 32
MAX_CONTENT_MB = 128  # After decompression.
_PREFIX = struct.Struct(">8sH32s")

type Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class ArrayFileFormat:
    """One format. `name` is its noun in error messages."""

    name: str
    signature: bytes
    version: int

    def encode(self, header: BaseModel, arrays: Arrays) -> bytes:
        """Return the file's content. Raise `InputError` if it is over a size limit."""
        tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        tensors["header"] = np.frombuffer(header.model_dump_json().encode(), np.uint8)
        document = safetensors.numpy.save(tensors)
        self._require_size(len(document), MAX_CONTENT_MB)
        body = zlib.compress(document)
        self._require_size(_PREFIX.size + len(body), MAX_FILE_MB)
        return _PREFIX.pack(self.signature, self.version, hashlib.sha256(body).digest()) + body

    def decode[Header: BaseModel](
        self, content: bytes, header_type: type[Header]
    ) -> tuple[Header, Arrays]:
        """Return the header and the arrays. Raise `InputError` with the cause."""
        self._require_size(len(content), MAX_FILE_MB)
        if len(content) < _PREFIX.size or not content.startswith(self.signature):
            raise InputError(f"the data is not a {self.name}: it lacks the file signature")
        _, version, digest = _PREFIX.unpack_from(content)
        if version != self.version:
            raise InputError(
                f"the {self.name} has format version {version}, and this Wingline reads version "
                f"{self.version}"
            )
        body = content[_PREFIX.size :]
        if hashlib.sha256(body).digest() != digest:
            raise InputError(f"the {self.name} is corrupt: its SHA-256 digest does not match")
        try:
            document = zlib.decompressobj().decompress(body, MAX_CONTENT_MB * 2**20 + 1)
            self._require_size(len(document), MAX_CONTENT_MB)
            arrays = safetensors.numpy.load(document)
            header_json = arrays.pop("header").tobytes()
        except (zlib.error, SafetensorError, KeyError) as error:
            raise InputError(f"the {self.name} is corrupt: {error}") from error
        with convert_validation_errors(f"the {self.name}"):
            return header_type.model_validate_json(header_json), arrays

    def _require_size(self, byte_count: int, limit_mb: int) -> None:
        if byte_count > limit_mb * 2**20:
            raise InputError(f"the {self.name} is over the limit of {limit_mb} MB")


def get_digest(content: bytes) -> bytes:
    """Return the digest in the prefix of an encoded file."""
    return _PREFIX.unpack_from(content)[2]


def get_array(arrays: Arrays, name: str, dtype: type, *shape: int | None) -> NDArray[Any]:
    """Return `arrays[name]`, or raise `InputError`. None in `shape` matches any size."""
    array = arrays.get(name)
    if (
        array is None
        or array.dtype != dtype
        or array.ndim != len(shape)
        or any(size not in (None, actual) for size, actual in zip(shape, array.shape, strict=True))
    ):
        raise InputError(f"the stored array {name!r} is missing, or has the wrong type or shape")
    return array
