"""Resolution of the `model` setting to a file, with downloads from the Hugging Face hub."""

import logging
import os
import re
from pathlib import Path
from typing import NamedTuple

from wingline.errors import InputError, WinglineError
from wingline.files import StrPath
from wingline.vision.classes import MOTION_NAME, UNCLASSIFIED_NAMES

WEIGHTS_SUFFIXES = (".pt", ".pth", ".safetensors")

_DEFAULT_REPOSITORY = "onnx-community/yolov10n"
_DEFAULT_REVISION = "57657320425ee34056408a57ad9d29c4d4815bd8"
_CONVENTIONAL_FILE_NAMES = ("onnx/model.onnx", "model.onnx")
_HUB_NAME_PATTERN = re.compile(
    r"(?P<prefix>hf://)?(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>\w[\w.-]*))?"
    r"(?P<file_name>(/\w[\w.-]*)*)",
    re.ASCII,
)

_log = logging.getLogger(__name__)


class _HubModel(NamedTuple):
    repository: str
    revision: str
    file_names: tuple[str, ...]
    """The first that the repository has is the model."""


def check_model_path(model: StrPath | None) -> None:
    """Raise InputError if `model` is missing or has an unsupported type, without loading it."""
    if model is None or model in UNCLASSIFIED_NAMES:
        return
    if not (path := Path(model)).is_file() and not _parse_hub_name(model):
        raise InputError(
            f"no model file {model}: set model to an ONNX file, to a hub's OWNER/NAME or to "
            f"{MOTION_NAME!r}"
        )
    if path.suffix.lower() in WEIGHTS_SUFFIXES:
        raise InputError(f"{model} contains PyTorch weights: convert them with `wingline export`")


def resolve_model_path(model: StrPath | None) -> Path:
    """Return the file to load. A hub's model, which None is too, is downloaded once."""
    check_model_path(model)
    if model is None and (cached_path := find_cached_default_model()):
        return cached_path
    if hub_model := _parse_hub_name(model):
        return _find_cached_file(hub_model) or _download_file(hub_model)
    return Path(model or "")


def find_cached_default_model() -> Path | None:
    """A copy of the main branch also serves, so that a drone needs no internet after an upgrade."""
    pinned, latest = (_create_hub_model(_DEFAULT_REPOSITORY, each) for each in ("", "main"))
    return _find_cached_file(pinned) or _find_cached_file(latest)


def _parse_hub_name(model: StrPath | None) -> _HubModel | None:
    """Return None for a path, even a mistyped one, so that it is not sent to the hub."""
    if model is None:
        return _create_hub_model(_DEFAULT_REPOSITORY)
    if not (isinstance(model, str) and (match := _HUB_NAME_PATTERN.fullmatch(model))):
        return None
    has_model_suffix = model.lower().endswith((".onnx", ".engine", *WEIGHTS_SUFFIXES))
    is_path = has_model_suffix or match["file_name"] or Path(model).exists()
    if is_path and not match["prefix"]:
        return None
    return _create_hub_model(match["repository"], match["revision"], match["file_name"][1:])


def _create_hub_model(repository: str, revision: str = "", file_name: str = "") -> _HubModel:
    default_revision = _DEFAULT_REVISION if repository == _DEFAULT_REPOSITORY else "main"
    conventional_names = (*_CONVENTIONAL_FILE_NAMES, f"{repository.partition('/')[2]}.onnx")
    file_names = (file_name,) if file_name else conventional_names
    return _HubModel(repository, revision or default_revision, file_names)


def _find_cached_file(model: _HubModel) -> Path | None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    for file_name in model.file_names:
        try:
            cached = try_to_load_from_cache(model.repository, file_name, revision=model.revision)
        except HFValidationError as error:
            raise InputError(f"{model.repository} is not a valid name on the hub") from error
        if isinstance(cached, str):
            return Path(cached)
    return None


def _download_file(model: _HubModel) -> Path:
    from huggingface_hub import errors, hf_hub_download

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # It logs every retry.
    repository, revision, file_names = model
    is_default = repository == _DEFAULT_REPOSITORY
    _log.info("downloading %s%s", repository, " (AGPL-3.0)" if is_default else "")
    for file_name in file_names:
        try:
            # A private repository needs the user's token. The default is sent none.
            token = False if is_default else None
            return Path(hf_hub_download(repository, file_name, revision=revision, token=token))
        except errors.RemoteEntryNotFoundError:
            continue
        except Exception as error:  # The exception types depend on the client's HTTP library.
            absent_types = (errors.RepositoryNotFoundError, errors.RevisionNotFoundError)
            if isinstance(error, absent_types) and not is_default:
                raise InputError(
                    f"{repository}@{revision} is neither a file nor a model on the hub. "
                    "A private model needs HF_TOKEN"
                ) from error
            raise WinglineError(
                f"cannot download {'the default model' if is_default else repository} "
                f"({type(error).__name__}). Download {file_name} from "
                f"https://huggingface.co/{repository} and set model to its path, or set model to "
                f"{MOTION_NAME!r}, which needs no weights"
            ) from error
    raise InputError(
        f"{repository}@{revision} has no {' or '.join(file_names)}: "
        f"name an ONNX file as hf://{repository}/FILE.onnx"
    )
