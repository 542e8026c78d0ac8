"""Subscribing as publishers appear, with the type and the reliability that they offer."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from loopclosure.errors import MissingExtraError, SourceError
from loopclosure.ros.client import Client, Offer
from loopclosure.sources.message_types import IMAGE, REPUBLISH, Stream, looks_like_pictures, streams_of
from loopclosure.sources.video_packets import VideoStream

Callback = Callable[[Any], object]

_ANY_IMAGE = f"Image or CompressedImage, or another image type that can be read. For a camera, {REPUBLISH}"


class _Wish(NamedTuple):
    name: str
    kinds: Collection[str]
    callback: Callback
    is_optional: bool


class Subscriptions:
    """Any thread may say what it wants; only the spinning thread calls `refresh`.

    As in a bag, a topic gives streams of standard messages, whatever its type. `offers` has the streams' names.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._wishes: dict[str, _Wish] = {}
        self._active: dict[str, tuple[Offer, Sequence[_Wish], Callable[[], object]]] = {}
        self._streams: Mapping[str, tuple[str, Stream]] = {}
        self._uninstalled: dict[str, str] = {}
        self.offers: Mapping[str, Offer] = {}

    def want(self, role: str, name: str, kinds: Collection[str], callback: Callback, is_optional: bool = False) -> None:
        """`name` is a full name, and `kinds` are the standard types that will do, without their packages.

        A wish that `is_optional` is passed over if its type is not installed.
        """
        self._wishes[role] = _Wish(name, kinds, callback, is_optional)

    def forget(self, role: str) -> None:
        del self._wishes[role]

    def offered(self, kinds: Collection[str]) -> list[str]:
        """The topics of those kinds, without the further streams of any."""
        streams = self._streams.items()
        return sorted(name for name, (_, stream) in streams if stream.kind in kinds and not stream.suffix)

    def is_part_of(self, name: str, topic: str) -> bool:
        """Whether a stream comes in the messages of a topic of another name."""
        return name != topic and self._streams.get(name, ("",))[0] == topic

    def unread_cameras(self) -> list[str]:
        """What seems to be a camera but cannot be read, each with the reason."""
        offers = self.offers.items()
        unknown = [
            (name, one.kind) for name, one in offers if looks_like_pictures(one.kind) and not streams_of(name, one.kind)
        ]
        return [*self._uninstalled.values(), *(f"{name} is {kind}: {REPUBLISH}" for name, kind in unknown)]

    def refresh(self) -> None:
        published = self._client.offers()
        self._streams = streams = {
            name: (topic, stream)
            for topic, offer in published.items()
            for name, stream in (streams_of(topic, offer.kind) or {topic: Stream(offer.kind.partition("/")[2])}).items()
            if name == topic or name not in published
        }
        self.offers = {name: published[topic] for name, (topic, _) in streams.items()}
        wishes, wanted = list(self._wishes.copy().items()), defaultdict(list)
        for role, wish in wishes:
            if wish.name in streams:
                topic, stream = streams[wish.name]
                if stream.kind not in wish.kinds:
                    needed = _ANY_IMAGE if IMAGE in wish.kinds else " or ".join(wish.kinds)
                    raise SourceError(f"{topic} is {published[topic].kind}, but {role} must be {needed}")
                wanted[topic].append(wish)
        for topic, (offer, served, end) in list(self._active.items()):
            # A driver may come back with another reliability, and would then never connect.
            is_changed = topic in published and (published[topic] != offer or wanted[topic] != served)
            if is_changed or not any(wish in served for _, wish in wishes):
                end()
                del self._active[topic]
        for topic, served in wanted.items():
            if served and topic not in self._active:
                self._subscribe(topic, published[topic], served)

    def _subscribe(self, topic: str, offer: Offer, wishes: Sequence[_Wish]) -> None:
        # The image goes last, so that what came in the same message is there to be paired with it.
        ordered = sorted(wishes, key=lambda wish: wish.name == topic)
        takers = [_taker(self._streams[wish.name][1], wish.callback) for wish in ordered]
        try:
            self._active[topic] = offer, wishes, self._client.subscribe(topic, offer, partial(_hand_out, takers))
        except MissingExtraError as error:
            if not all(wish.is_optional for wish in wishes):
                raise
            self._uninstalled[topic] = f"{topic}: {error}"


def _hand_out(takers: Sequence[Callback], message: Any) -> None:
    for take in takers:
        take(message)


def _taker(stream: Stream, callback: Callback) -> Callback:
    video = VideoStream(is_live=True) if stream.kind == IMAGE else None

    def take(message: Any) -> None:
        if (converted := stream.convert(message)) is not None:
            for ready in video.push(converted) if video else [converted]:
                callback(ready)

    return take
