"""Model files: a versioned JSON document with a checksum."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..core.model import FittedModel
from .codecs import FormatError
from .errors import ReadError, WriteError, summarize_error
from .model_format import MODEL, VERSION
from .model_migration import migrate_version_1
from .storage import PathLike, stage_file

FORMAT = "subspace-fill model"
MAX_BYTES = 512 * 2**20


def write_model(model: FittedModel, path: PathLike, inputs: Sequence[PathLike] = ()) -> None:
    """Write the model atomically. `path` must not be one of `inputs`."""
    record = MODEL.encode_value(model)
    text = json.dumps({"format": FORMAT, "version": VERSION, "sha256": _hash_record(record), "model": record}) + "\n"
    if len(text) > MAX_BYTES:
        raise WriteError(f"The model is over {MAX_BYTES // 2**20} MB. Fit fewer columns or groups, or a lower rank.")
    with stage_file(path, inputs) as staging_path:
        staging_path.write_bytes(text.encode())


def read_model(path: PathLike) -> tuple[FittedModel, str]:
    """Return the model in a file of any version so far, and the file's checksum."""
    document = _read_json(Path(path))
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ReadError(f"{path} is not a model file. Create one with `subspace-fill fit` or model.save().")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ReadError(f"{path} has format version {version}, which is newer than {VERSION}. Upgrade subspace-fill.")
    record = document.get("model")
    if version not in (1, VERSION) or document.get("sha256") != _hash_record(record):
        raise ReadError(f"{path} was edited or damaged: its checksum does not match. Restore it, or fit again.")
    try:
        if version == 1:
            record = migrate_version_1(record)
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError, RecursionError) as error:
        raise ReadError(f"{path} is not a valid version 1 model ({error!r:.200}). Restore it, or fit again.") from error
    try:
        return MODEL.decode_value(record, {}), document["sha256"]
    except FormatError as error:
        raise ReadError(f"{path} is not a valid model ({error}). Restore it, or fit again.") from error


def compute_checksum(model: FittedModel) -> str:
    """Return the checksum that `write_model` would store."""
    return _hash_record(MODEL.encode_value(model))


def _hash_record(record: object) -> str:
    """Hash the content, so that indentation and line ends may change."""
    return hashlib.sha256(json.dumps(record, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _read_json(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ReadError(f"{path} is too large to be a model file, which has at most {MAX_BYTES // 2**20} MB.")
        return json.loads(path.read_bytes())
    except OSError as error:
        raise ReadError(f"Cannot read the model {path}: {summarize_error(error)}.") from error
    except (ValueError, RecursionError) as error:
        raise ReadError(f"{path} is truncated, or is not a model file. Restore it, or fit again.") from error
