"""A bag's tf, as far as it is of one robot."""

from __future__ import annotations

import re
from functools import cached_property
from itertools import combinations, islice

from loopclosure.config.recording import SourceConfig
from loopclosure.sources.bags.bag import BagReader
from loopclosure.sources.message_types import TF
from loopclosure.sources.tf import TransformTree
from loopclosure.sources.topics import words

# Enough for transforms that are repeated once a second, beside fast joints.
_PROBED_MESSAGES = 3000


def robot_of(tf_topic: str) -> str:
    """The namespace of `/robot1/tf` or `/robot1/tf_static`, with both slashes; "/" for any other."""
    return (re.fullmatch(r"(.*/)tf(_static)?", "/" + tf_topic.lstrip("/")) or "//")[1]


def is_static(tf_topic: str) -> bool:
    return "static" in words(tf_topic)


class RobotTransforms:
    """Robots that each have a `/NAME/tf` use the same frame names, so the others' topics are left out.

    The robot is that of the first of the `clues`, which are topics, to lie in such a namespace.
    """

    def __init__(self, bag: BagReader, clues: list[str], options: SourceConfig) -> None:
        self._bag, self._options = bag, options
        self._all = bag.of_kind(TF)
        self._robots = sorted({robot_of(topic) for topic in self._all} - {"/"}, key=lambda name: (-len(name), name))
        clues = ["/" + clue.lstrip("/") for clue in clues]
        self._own = next((own for clue in clues if (own := list(filter(clue.startswith, self._robots)))), [])

    @cached_property
    def rivals(self) -> list[str]:
        """The namespaces of the robots that are not this one, or of all if nothing tells which it is."""
        others = [robot for robot in self._robots if robot not in self._own]
        if self._own or len(others) < 2:
            return others if self._own else []
        frames = [self._frames_of(robot) for robot in others]
        return others if any(first & second for first, second in combinations(frames, 2)) else []

    @property
    def is_undecided(self) -> bool:
        return bool(self.rivals) and not self._own

    def is_rivals(self, topic: str) -> bool:
        return bool(self._own) and ("/" + topic.lstrip("/")).startswith(tuple(self.rivals))

    @cached_property
    def topics(self) -> list[str]:
        """The robot's own first, since a frame stays with the namespace that gave it first."""
        kept = [topic for topic in self._all if robot_of(topic) not in self.rivals]
        return sorted(kept, key=lambda topic: (robot_of(topic) not in self._own, robot_of(topic) != "/"))

    @property
    def moving_topics(self) -> list[str]:
        return [topic for topic in self.topics if not is_static(topic)]

    @cached_property
    def tree(self) -> TransformTree:
        """The frames as they are at the bag's start."""
        tree = TransformTree(self._options)
        for topic in self.topics:
            for message in islice(self._bag.messages(topic), _PROBED_MESSAGES):
                tree.push(message, is_static(topic), robot=robot_of(topic))
        return tree

    def _frames_of(self, robot: str) -> set[str]:
        topics = (topic for topic in self._all if robot_of(topic) == robot)
        messages = (one for topic in topics for one in islice(self._bag.messages(topic), _PROBED_MESSAGES // 10))
        return {edge.child_frame_id for message in messages for edge in message.transforms}
