"""The node's client for ROS 1."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import rosgraph
import rosgraph.roslogging
import rospy

from loopclosure.errors import InputError, SourceError
from loopclosure.ros.client import NODE_NAME, Offer, message_type

_DEPTH = 100
_BUFFER_BYTES = 2**24  # With less than a whole image, rospy falls ever further behind.
_LINGER = 0.3  # Seconds for the last messages to leave.

# Noetic's own search for a log call's caller never ends from Python 3.11 on. All it adds is the caller's class name.
rosgraph.roslogging.RospyLogger.findCaller = logging.Logger.findCaller


class Ros1Client:
    def __init__(self, arguments: Sequence[str]) -> None:
        if not rosgraph.is_master_online():
            raise SourceError(f"there is no ROS master at {rosgraph.get_master_uri()}; start roscore")
        rospy.init_node(NODE_NAME, [NODE_NAME, *arguments], disable_signals=True)
        self._offers: dict[str, Offer] = {}

    def resolve(self, topic: str) -> str:
        if not rosgraph.names.is_legal_name(topic):
            raise InputError(f"'{topic}' is not a valid topic name")
        return rospy.resolve_name(topic.replace("~/", "~"))

    def offers(self) -> dict[str, Offer]:
        # Connections outlive the master, so without it the last answer stands.
        with suppress(OSError, rosgraph.MasterException):
            self._offers = {
                topic: Offer(kind) for topic, kind in rosgraph.Master(rospy.get_name()).getPublishedTopics("")
            }
        return self._offers

    def subscribe(self, topic: str, offer: Offer, callback: Callable[[Any], None]) -> Callable[[], object]:
        # The old tf type has the same checksum as its successor, so its package is not needed.
        kind = message_type(offer.kind.replace("tf/tfMessage", "tf2_msgs/TFMessage"))
        return rospy.Subscriber(topic, kind, callback, buff_size=_BUFFER_BYTES, tcp_nodelay=True).unregister

    def publisher(self, topic: str, kind: str, latched: bool = False) -> Callable[[Any], None]:
        name = topic.replace("~/", "~")
        return rospy.Publisher(name, message_type(kind), latch=latched, queue_size=1 if latched else _DEPTH).publish

    def stamp(self, stamp_ns: int) -> Any:
        return rospy.Time(*divmod(stamp_ns, 10**9))

    def now_ns(self) -> int:
        return rospy.get_rostime().to_nsec()

    def spin_once(self, seconds: float) -> bool:
        time.sleep(seconds)  # Each connection has its own thread.
        return not rospy.is_shutdown()

    def close(self) -> None:
        time.sleep(_LINGER)
        rospy.signal_shutdown("finished")
