"""Subscribing as publishers appear, with the type and the reliability that they offer."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from loopclosure.errors import SourceError
from loopclosure.ros.client import Client, Offer


class _Wish(NamedTuple):
    topic: str
    kinds: Collection[str]
    callback: Callable[[Any], None]


class Subscriptions:
    """Any thread may say what it wants; only the spinning thread calls `refresh`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._wishes: dict[str, _Wish] = {}
        self._active: dict[str, tuple[Offer, Callable[[], object]]] = {}
        self.offers: Mapping[str, Offer] = {}

    def want(self, role: str, topic: str, kinds: Collection[str], callback: Callable[[Any], None]) -> None:
        """`topic` is a full name, and `kinds` are the type names that will do, without their packages."""
        self._wishes[role] = _Wish(topic, kinds, callback)

    def forget(self, role: str) -> None:
        del self._wishes[role]

    def offered(self, kinds: Collection[str]) -> list[str]:
        return sorted(topic for topic, offer in self.offers.items() if _name(offer) in kinds)

    def refresh(self) -> None:
        self.offers, wishes = self._client.offers(), dict(self._wishes)
        for role, (offer, end) in list(self._active.items()):
            # A driver may come back with another reliability, and would then never connect.
            if role not in wishes or self.offers.get(wishes[role].topic, offer) != offer:
                end()
                del self._active[role]
        for role, wish in wishes.items():
            if role not in self._active and wish.topic in self.offers:
                offer = self.offers[wish.topic]
                if _name(offer) not in wish.kinds:
                    raise SourceError(f"{wish.topic} is {offer.kind}, but {role} must be {' or '.join(wish.kinds)}")
                self._active[role] = offer, self._client.subscribe(wish.topic, offer, wish.callback)


def _name(offer: Offer) -> str:
    return offer.kind.partition("/")[2]
