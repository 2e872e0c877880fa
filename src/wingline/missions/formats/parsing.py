"""Size limits and parsers that the readers share: numbers, JSON values, CSV and archives."""

import csv
import io
import math
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from wingline.errors import InputError

MAX_FILE_MB = 256
MAX_DOCUMENT_MB = 64  # XML, YAML and mission text, which cost far more to parse than rasters.
MAX_TERRAIN_CELLS = 150_000_000
MAX_ARCHIVE_MEMBERS = 10_000
MAX_ITEMS = 65_535  # MAVLink and WPML both number items in 16 bits.
TIFF_MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SHAPEFILE_MAGIC = b"\0\0\x27\x0a"
_MAX_MAGNITUDE = 1e9
_XML_SUFFIXES = (".kml", ".wpml", ".gpx")


def parse_number(value: Any, subject: str) -> float:
    """Parse a finite number from a JSON value or text. `subject` names it in the error."""
    try:
        result = float(value)
    except TypeError, ValueError, OverflowError:
        result = math.nan
    if isinstance(value, bool) or not abs(result) <= _MAX_MAGNITUDE:
        raise InputError(f"{subject} is {value!r:.40}, not a number")
    return result


def parse_number_or_nan(value: Any, subject: str) -> float:
    """Parse as `parse_number` does, but accept MAVLink's "unset": NaN, or null in JSON."""
    is_unset = value is None or str(value).lower() == "nan"
    return math.nan if is_unset else parse_number(value, subject)


def require_type[T](value: object, expected: type[T], subject: str) -> T:
    """Return `value` if it is the `expected` JSON type: `dict` or `list`."""
    if not isinstance(value, expected):
        type_name = "an object" if expected is dict else "an array"
        raise InputError(f"{subject} is {value!r:.40}, not {type_name}")
    return value


class ThirdPartyModel(BaseModel):
    """Base for the supported part of another program's camelCase JSON. Other keys are ignored."""

    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)


def check_size_limit(size_bytes: int, limit_mb: int, subject: str = "the file") -> None:
    if size_bytes > limit_mb * 2**20:
        raise InputError(f"{subject} is over the limit of {limit_mb} MB")


def check_count_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise InputError(f"the file is over the limit of {limit:,} {unit}")


def format_name_counts(names: Iterable[str], max_names: int = 8) -> str:
    """Format the most frequent names for a message, such as "a (x2), b and 3 more"."""
    counts = Counter(names)
    labels = [f"{name} (x{n})" if n > 1 else name for name, n in counts.most_common(max_names)]
    omitted_count = len(counts) - max_names
    return ", ".join(labels) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def create_csv_reader(lines: Sequence[str], is_header: Callable[[str], bool]) -> tuple[int, Any]:
    """Return the header's index, and a `csv.reader` that starts there and uses its delimiter."""
    index = next(index for index, line in enumerate(lines) if is_header(line))
    delimiter = max(",;\t|", key=lines[index].count)
    return index, csv.reader(lines[index:], delimiter=delimiter, skipinitialspace=True)


def extract_zip_members(content: bytes, suffixes: tuple[str, ...]) -> dict[str, bytes]:
    """Return the members whose names end with one of `suffixes`, in the archive's order."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            entries = archive.infolist()
            check_count_limit(len(entries), MAX_ARCHIVE_MEMBERS, "members")
            members = [entry for entry in entries if entry.filename.lower().endswith(suffixes)]
            members = [member for member in members if "__MACOSX/" not in member.filename]
            documents = [m for m in members if m.filename.lower().endswith(_XML_SUFFIXES)]
            check_size_limit(sum(m.file_size for m in documents), MAX_DOCUMENT_MB, "unpacked XML")
            check_size_limit(sum(m.file_size for m in members), MAX_FILE_MB, "the unpacked archive")
            if any(m.compress_type > zipfile.ZIP_DEFLATED or m.flag_bits & 1 for m in members):
                raise InputError("the archive is encrypted, or not compressed with plain deflate")
            # Reading only the declared size bounds the work, even if the declaration is false.
            return {m.filename: archive.open(m).read(m.file_size) for m in members}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise InputError(f"the archive is damaged: {error}") from error
