"""Strict validation of settings and requests: an unknown key is an error."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from wingline.errors import InputError

Latitude = Annotated[float, Field(ge=-90, le=90)]
Longitude = Annotated[float, Field(ge=-180, le=180)]

_MAX_ERRORS_LISTED = 3


class StrictModel(BaseModel):
    """A frozen model that rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


@contextmanager
def convert_validation_errors(subject: object) -> Iterator[None]:
    """Convert pydantic's errors in the block to one `InputError` that starts with `subject`."""
    try:
        yield
    except ValidationError as error:
        messages = []
        # A misspelled key also causes a "missing" error, so unknown keys are listed first.
        details = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        for detail in details[:_MAX_ERRORS_LISTED]:
            is_unknown = detail["type"] == "extra_forbidden"
            text = "unknown key" if is_unknown else detail["msg"].removeprefix("Value error, ")
            key_path = ".".join(str(part)[:80] for part in detail["loc"])
            messages.append(f"{key_path}: {text[:300]}" if key_path else text[:300])
        if len(details) > _MAX_ERRORS_LISTED:
            messages.append(f"and {len(details) - _MAX_ERRORS_LISTED} more")
        raise InputError(f"{subject}: {'; '.join(messages)}") from error
