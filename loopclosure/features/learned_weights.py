"""Finding and reading the weights of DINOv2."""

import logging
from pathlib import Path

import numpy as np

from loopclosure.errors import ModelError, import_extra
from loopclosure.files import checked_path

REPOSITORY = "facebook/dinov2-small"
# Maps and scene models hold what these very weights gave, so a later upload must not replace them.
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
FILE_NAME = "model.safetensors"
_SUPPLY = (
    f"copy {FILE_NAME} from https://huggingface.co/{REPOSITORY}/tree/{REVISION} into a folder, and name that as "
    "learned.model (loops) or scenes.network (labels) in the config, or give it to a scene command as --network"
)

logger = logging.getLogger(__name__)


def read_weights(folder: str | Path | None) -> dict[str, np.ndarray]:
    """The arrays in `folder`, or without one those of the hub's DINOv2-small, which is downloaded once."""
    safetensors = import_extra("safetensors", "learned")
    path = _from_hub() if folder is None else checked_path("the network", folder).expanduser()
    if path.is_dir():
        path /= FILE_NAME
    if not path.is_file():
        raise ModelError(f"there is no {path}: {_SUPPLY}")
    try:
        arrays = import_extra("safetensors.numpy", "learned").load_file(path)
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise ModelError(f"cannot read the network {path}: {error}") from error
    return {name: np.asarray(array, np.float32) for name, array in arrays.items()}


def _from_hub() -> Path:
    hub = import_extra("huggingface_hub", "learned")
    cached = hub.try_to_load_from_cache(REPOSITORY, FILE_NAME, revision=REVISION)
    if isinstance(cached, str):
        return Path(cached)
    logger.info("downloading %s (88 MB), once", REPOSITORY)
    try:
        return Path(hub.hf_hub_download(REPOSITORY, FILE_NAME, revision=REVISION))
    except Exception as error:  # The hub's releases raise the errors of different HTTP clients.
        raise ModelError(f"cannot download {REPOSITORY} ({type(error).__name__}): {_SUPPLY}") from error
