"""The current session's ids, and its guard against a recording that the map already holds."""

import numpy as np

from loopclosure.detector.arguments import INT64_MAX
from loopclosure.errors import InputError, MapError
from loopclosure.map import KeyframeMap
from loopclosure.store import Keyframe


def require_new(map: KeyframeMap, keyframe: Keyframe, highest_id: int | None, digests: np.ndarray | None) -> None:
    """`digests` are those of earlier sessions' frames, sorted; None if a frame may come again."""
    if keyframe.id > INT64_MAX:
        raise InputError("the highest id is in use, so there is no next one; give an id")
    may_repeat = highest_id is not None and keyframe.id <= highest_id
    if may_repeat and map.store.keyframe(keyframe.session, keyframe.id) is not None:
        raise InputError(f"id {keyframe.id} is already used in this session")
    if digests is not None and keyframe.digest:
        start, end = (np.searchsorted(digests, keyframe.digest, side) for side in ("left", "right"))
        twin = map.store.twin_of(keyframe) if start < end else None
        if twin is not None:
            name = map.sessions[twin.session].name
            raise MapError(
                f"{map.store.name} already holds this recording: frame {keyframe.id} is keyframe {twin.id} "
                f"of session {twin.session}{f' ({name})' if name else ''}. Localise in it, or use another map"
            )
