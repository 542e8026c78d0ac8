"""Making index records from stored keyframes."""

from collections import defaultdict

from loopclosure.history import History, describe
from loopclosure.store import Keyframe, Observation
from loopclosure.vocabulary import Vocabulary


class RecordMaker:
    """Give it each session's keyframes in their order, since a record depends on the camera's past."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._session = vocabulary, -1
        self._histories: dict[int, History] = defaultdict(History)

    def records(self, keyframe: Keyframe, observation: Observation) -> list[bytes]:
        if keyframe.session != self._session:
            self._session, self._histories = keyframe.session, defaultdict(History)
        records = []
        for view in observation.views:
            self._vocabulary.check(view.features.descriptors)
        for camera, description in enumerate(describe(observation, self._vocabulary)):
            self._histories[camera], scene = self._histories[camera].advanced(description)
            records.append(scene.record)
        return records
