"""Place recognition by appearance alone. A view is one camera's image of a keyframe, named by a growing key."""

from loopclosure.recognition.findings import Match, Recognition
from loopclosure.recognition.recogniser import Description, Recogniser, Step
from loopclosure.recognition.records import RECORD_VERSION

__all__ = ["RECORD_VERSION", "Description", "Match", "Recogniser", "Recognition", "Step"]
