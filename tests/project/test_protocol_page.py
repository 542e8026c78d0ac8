"""What the API gains passes through the server by itself, but the protocol's page must be told."""

import inspect
import re
from pathlib import Path

from loopclosure import Features, LoopDetector, results
from tests.server.wire import offered_by

RECORDS = "Result", "Loop", "Candidate", "Check", "Place", "MappedPlace", "Trajectory", "Diagnosis"


def test_the_page_names_every_method_argument_and_field():
    named = set(re.findall(r"`(\w+)`", (Path(__file__).parents[2] / "docs/protocol.md").read_text(encoding="utf-8")))
    methods = offered_by(LoopDetector())
    records = [Features, *(getattr(results, name) for name in RECORDS)]
    fields = [inspect.signature(record).parameters for record in records]
    assert set(methods).union(*methods.values(), *fields) - named == set()
