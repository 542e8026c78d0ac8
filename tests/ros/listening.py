"""A live source on a client that delivers each message at once."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event
from types import SimpleNamespace

from loopclosure.config import Config
from loopclosure.ros.client import Offer
from loopclosure.ros.source import LiveSource
from loopclosure.ros.subscriptions import Subscriptions
from tests.ros.harness import IMAGE


def listen(messages, on_motion=lambda *_: None, kind=LiveSource, topic=IMAGE, **options):
    """The source, and its frames once every message has come."""
    callbacks, stop = {}, Event()
    client = SimpleNamespace(
        resolve=str,
        now_ns=lambda: 5,
        offers=lambda: {topic: Offer(one.__msgtype__.replace("/msg", "")) for topic, one in messages},
        subscribe=lambda topic, _, callback: callbacks.setdefault(topic, callback),
    )
    subscriptions = Subscriptions(client)
    source = kind(client, subscriptions, Config(source={"topic": topic, **options}), stop, on_motion)
    with ThreadPoolExecutor(1) as pool:
        opening = pool.submit(source.open)
        try:
            while topic not in callbacks and not opening.done():
                subscriptions.refresh()
            for name, message in messages:
                callbacks.get(name, bool)(message)
            opening.result(60)
        finally:
            stop.set()
    return source, list(source)
