"""Place recognition by appearance alone. A view is one camera's image of a keyframe, named by a growing key."""

from loopclosure.detector.recognition.findings import Comparison, Recognition
from loopclosure.detector.recognition.recogniser import Description, Recogniser, Step
from loopclosure.detector.recognition.records import RECORD_VERSION

__all__ = ["RECORD_VERSION", "Comparison", "Description", "Recogniser", "Recognition", "Step"]
