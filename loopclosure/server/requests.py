"""Answering one client's requests, in order, until it closes or goes."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor, wait
from importlib.metadata import version
from typing import Any, NamedTuple

from loopclosure.detector import LoopDetector
from loopclosure.errors import LoopClosureError
from loopclosure.server.channel import MAX_MESSAGE_BYTES, Channel
from loopclosure.server.codec import ProtocolError, decode
from loopclosure.server.methods import Methods

PROTOCOL = 1
_MAY_RUN_IN_BACKGROUND = ("optimise", "backup")

logger = logging.getLogger(__name__)


class Request(NamedTuple):
    request: int | None
    method: str
    arguments: dict[str, Any]
    background: bool


def serve(detector: LoopDetector, channel: Channel) -> None:
    methods = Methods(detector)
    offer = {"max_message_bytes": MAX_MESSAGE_BYTES, "read_only": detector.read_only, "methods": methods.arguments()}
    channel.send(_greeting() | offer)
    with ThreadPoolExecutor(1, "loopclosure-background") as background:
        running: list[Future[bool]] = []
        while (request := _next_request(channel)) is not None:
            if request.background or request.method == "close":
                wait(running)
            if request.background:
                running = [background.submit(_answer, methods, channel, request)]
            elif _answer(methods, channel, request) and request.method == "close":
                return


def refuse(channel: Channel, error: Exception) -> None:
    """Greet a client with the reason why there is no detector."""
    channel.send(_greeting() | _failure(error))


def _greeting() -> dict[str, Any]:
    return {"protocol": PROTOCOL, "version": version("loopclosure")}


def _failure(error: Exception) -> dict[str, Any]:
    if isinstance(error, LoopClosureError | OSError):
        return {"error": {"type": type(error).__name__, "message": str(error)}}
    logger.error("a request failed unexpectedly: %r", error)
    return {"error": {"type": "InternalError", "message": repr(error)}}


def _answer(methods: Methods, channel: Channel, request: Request) -> bool:
    """Whether it succeeded."""
    try:
        channel.send({"request": request.request, "result": methods.call(request.method, request.arguments)})
    except Exception as error:
        channel.send({"request": request.request} | _failure(error))
        return False
    return True


def _next_request(channel: Channel) -> Request | None:
    """Whatever is no request gets its error here."""
    while True:
        number = None
        try:
            if (body := channel.receive()) is None:
                return None
            message = decode(body)
            if not isinstance(message, dict):
                raise ProtocolError(f"a request must be a map, not {type(message).__name__}")
            if message.get("request") is not None and type(message["request"]) is not int:
                raise ProtocolError("request must be an integer")
            number = message.get("request")
            return _checked(number, message)
        except ProtocolError as error:
            channel.send({"request": number} | _failure(error))


def _checked(number: int | None, message: dict[str, Any]) -> Request:
    if unknown := sorted(message.keys() - set(Request._fields)):
        raise ProtocolError(f"a request has no field {unknown[0][:40]!r}, only {', '.join(Request._fields)}")
    method, arguments, background = message.get("method"), message.get("arguments"), message.get("background")
    if not (isinstance(method, str) and isinstance(arguments, dict | None) and isinstance(background, bool | None)):
        raise ProtocolError("method must be text, arguments a map, and background true or false")
    if background and method not in _MAY_RUN_IN_BACKGROUND:
        raise ProtocolError(f"only {' and '.join(_MAY_RUN_IN_BACKGROUND)} can run in the background")
    return Request(number, method, arguments or {}, bool(background))
