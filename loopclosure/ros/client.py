"""The little that the node needs of a ROS client library."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, NamedTuple, Protocol

from loopclosure.errors import MissingExtraError

NODE_NAME = "loopclosure"


class Offer(NamedTuple):
    """What all of a topic's publishers can give. `kind` is a type such as `sensor_msgs/Image`."""

    kind: str
    reliable: bool = True
    latched: bool = False


class Client(Protocol):
    def resolve(self, topic: str) -> str:
        """The full name, after remapping. `~/name` is private to the node."""

    def offers(self) -> Mapping[str, Offer]:
        """Every topic that has a publisher."""

    def subscribe(self, topic: str, offer: Offer, callback: Callable[[Any], None]) -> Callable[[], object]:
        """Returns the function that ends the subscription. Callbacks may come on any thread."""

    def publisher(self, topic: str, kind: str, latched: bool = False) -> Callable[[Any], None]: ...

    def stamp(self, stamp_ns: int) -> Any: ...

    def now_ns(self) -> int: ...

    def spin_once(self, seconds: float) -> bool:
        """Deliver messages for at most that long. False once ROS has told the node to end."""

    def close(self) -> None: ...


def message_type(kind: str) -> Any:
    package, name = kind.split("/")
    try:
        return getattr(import_module(f"{package}.msg"), name)
    except (ImportError, AttributeError):
        raise MissingExtraError(f"the ROS message type {kind} is missing: install {package}") from None
