"""The node's client for ROS 2."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from rclpy.time import Time

from loopclosure.errors import InputError
from loopclosure.ros.client import NODE_NAME, Offer, message_type

_DEPTH = 100
_LINGER = 0.3  # Seconds for the last messages to leave.


class Ros2Client:
    def __init__(self, arguments: Sequence[str]) -> None:
        try:
            rclpy.init(args=[NODE_NAME, *arguments], signal_handler_options=SignalHandlerOptions.NO)
            self._node = rclpy.create_node(NODE_NAME)
        except RuntimeError as error:
            raise InputError(f"ROS 2 cannot start the node: {error}") from None
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self._node)

    def resolve(self, topic: str) -> str:
        try:
            return self._node.resolve_topic_name(topic)
        except (RuntimeError, ValueError):
            raise InputError(f"'{topic}' is not a valid topic name") from None

    def offers(self) -> dict[str, Offer]:
        offers = {}
        for topic, _ in self._node.get_topic_names_and_types():
            if publishers := self._node.get_publishers_info_by_topic(topic):
                offers[topic] = Offer(
                    publishers[0].topic_type.replace("/msg/", "/"),
                    all(one.qos_profile.reliability == ReliabilityPolicy.RELIABLE for one in publishers),
                    all(one.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for one in publishers),
                )
        return offers

    def subscribe(self, topic: str, offer: Offer, callback: Callable[[Any], None]) -> Callable[[], object]:
        subscription = self._node.create_subscription(
            message_type(offer.kind), topic, lambda message: callback(message), _profile(offer, _DEPTH)
        )
        return partial(self._node.destroy_subscription, subscription)

    def publisher(self, topic: str, kind: str, latched: bool = False) -> Callable[[Any], None]:
        profile = _profile(Offer(kind, True, latched), 1 if latched else _DEPTH)
        return self._node.create_publisher(message_type(kind), topic, profile).publish

    def stamp(self, stamp_ns: int) -> Any:
        return Time(nanoseconds=stamp_ns).to_msg()

    def now_ns(self) -> int:
        return self._node.get_clock().now().nanoseconds

    def spin_once(self, seconds: float) -> bool:
        self._executor.spin_once(seconds)
        return rclpy.ok()

    def close(self) -> None:
        time.sleep(_LINGER)
        self._executor.shutdown()
        self._node.destroy_node()
        rclpy.try_shutdown()


def _profile(offer: Offer, depth: int) -> QoSProfile:
    return QoSProfile(
        depth=depth,
        reliability=ReliabilityPolicy.RELIABLE if offer.reliable else ReliabilityPolicy.BEST_EFFORT,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if offer.latched else DurabilityPolicy.VOLATILE,
    )
