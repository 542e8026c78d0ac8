"""Making reports from invented results, and reading them without a browser."""

import json
import re
from html.parser import HTMLParser

import numpy as np

from loopclosure import LoopDetector
from loopclosure.report import RunReport
from loopclosure.results import Candidate, Loop, Reason, Result

MARKUP = "</script><!--<img src=x onerror=alert(1)>\"'{{ 7 }}&amp;`x`"


class Page(HTMLParser):
    """The text of each section, the header's under None, and the script's data."""

    def __init__(self, path):
        super().__init__()
        self.texts, self.elements, self._section = {}, [], None
        self.feed(path.read_text("utf-8"))
        self.data, self.gallery = (json.loads(self.texts.pop(name)) for name in ("run-data", "gallery-data"))
        self.texts = {name: re.sub(r"\s+", " ", text) for name, text in self.texts.items()}

    def handle_starttag(self, tag, attributes):
        if tag in ("section", "aside", "script", "template", "style", "header"):
            self._section = None if tag == "header" else dict(attributes).get("id", tag)
        self.elements.append({"tag": tag, "section": self._section, **dict(attributes)})

    def handle_data(self, data):
        self.texts[self._section] = self.texts.get(self._section, "") + data

    def find(self, **wanted):
        return [element for element in self.elements if wanted.items() <= element.items()]

    def pairs(self, section):
        """The frames of each card's pictures."""
        buttons = self.find(section=section, **{"class": "pictures"})
        return [
            tuple(int(self.data["frames"][int(one[f"data-{end}"])]) for end in ("query", "match")) for one in buttons
        ]


def write(path, results, images=None, odometry=None, names=None, detector=None, **arguments):
    with detector or LoopDetector() as detector, RunReport() as report:
        for result in results:
            thumbnail = images and report.thumbnail(images[result.id])
            pose = None if odometry is None else odometry[result.id]
            report.add(result, thumbnail, pose, names[result.id] if names else "")
        report.write(path, detector, **arguments)
    return Page(path)


def loop(query, match, score=50.0, **fields):
    return Loop(query, match, 0, score, np.zeros((1, 2), int), **fields)


def results_with(ids, loops=None, rejected=None):
    """`loops` has each query's match, and `rejected` its (match, reason, score)."""
    results = {id: Result(id, Reason.NO_CANDIDATE) for id in ids}
    for id, (match, reason, score) in (rejected or {}).items():
        results[id] = Result(id, reason, (), (Candidate(match, 0, 0.1, score, 20, reason),))
    for id, match in (loops or {}).items():
        results[id] = Result(id, Reason.ACCEPTED, (loop(id, match),))
    return list(results.values())
