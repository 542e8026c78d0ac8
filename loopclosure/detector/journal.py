"""The current session: its ids and odometry, and each change that it makes to the map."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loopclosure.camera import Rig
from loopclosure.config import Config
from loopclosure.detector.arguments import INT64_MAX, Context
from loopclosure.detector.closing import Closing, Hindsight
from loopclosure.detector.memory import Memory, Pending, Seen
from loopclosure.detector.recognition import Description
from loopclosure.errors import InputError, MapError
from loopclosure.graph import correction
from loopclosure.graph.anchoring import Anchor, Placement
from loopclosure.graph.checks import Referee
from loopclosure.graph.odometry import Odometer
from loopclosure.graph.thinning import thin
from loopclosure.results import PoseKind, Reason
from loopclosure.store import Keyframe, Observation, Odometry, Session


class Arrival(NamedTuple):
    """A frame as the keyframe that it would become. `excluded` holds the view keys of its covisible keyframes."""

    keyframe: Keyframe
    observation: Observation
    views: list[Seen]
    excluded: list[int]
    odometer: Odometer


class Journal:
    """State changes only after the store's transaction has succeeded."""

    def __init__(self, memory: Memory, config: Config, rig: Rig | None, recording: str | None) -> None:
        self._memory, self._store, self._cap = memory, memory.store, config.map.max_keyframes
        self.session = max(memory.sessions, default=-1) + 1
        self.hindsight = Hindsight(Referee(config.odometry))
        self.anchor: Anchor | None = None
        self._odometer = Odometer()
        self._highest_id: int | None = None
        self._held = None if recording is None or memory.store.read_only else memory.store.digests()
        up = config.odometry.up if config.odometry.gravity_aligned else None
        memory.sessions[self.session] = Session(recording, rig, up, config.pose.monocular)

    def arrival(self, observation: Observation, descriptions: Sequence[Description], context: Context) -> Arrival:
        key, stamp_ns = self._memory.next_key, context.stamp_ns
        odometer = self._odometer.advanced(key, context.odometry, stamp_ns, context.odometry_reset)
        covisible = self._store.view_keys(self.session, context.covisible)
        keyframe = Keyframe(
            key,
            self.session,
            (0 if self._highest_id is None else self._highest_id + 1) if context.id is None else context.id,
            stamp_ns,
            observation.digest,
            len(observation.views),
            covisible=tuple(keys.start for keys in covisible),
            odometry=None if context.odometry is None else odometer.odometry,
        )
        pairs = enumerate(zip(observation.views, descriptions, strict=True))
        views = [Seen(keyframe, camera, shot, description.view) for camera, (shot, description) in pairs]
        return Arrival(keyframe, observation, views, [key for keys in covisible for key in keys], odometer)

    def require_new(self, keyframe: Keyframe) -> None:
        if keyframe.id > INT64_MAX:
            raise InputError("the highest id is in use, so there is no next one; give an id")
        may_repeat = self._highest_id is not None and keyframe.id <= self._highest_id
        if may_repeat and self._store.keyframe(self.session, keyframe.id) is not None:
            raise InputError(f"id {keyframe.id} is already used in this session")
        if self._held is not None and keyframe.digest:
            start, end = (np.searchsorted(self._held, keyframe.digest, side) for side in ("left", "right"))
            twin = self._store.twin_of(keyframe) if start < end else None
            if twin is not None:
                name = self._memory.sessions[twin.session].name
                raise MapError(
                    f"{self._store.name} already holds this recording: frame {keyframe.id} is keyframe {twin.id} "
                    f"of session {twin.session}{f' ({name})' if name else ''}. Localise in it, or use another map"
                )

    def add(self, arrival: Arrival, pending: Pending, closing: Closing) -> Placement | None:
        """Store the keyframe with its loops. Returns where odometry puts it in the map."""
        start = time.perf_counter()
        store, memory, keyframe = self._store, self._memory, arrival.keyframe
        anchor = self._anchor_after(closing, keyframe.odometry)
        placement = None if anchor is None or keyframe.odometry is None else anchor.place(keyframe.odometry)
        redundancy = min(
            1.0 if step.recognition.reason is Reason.FEW_FEATURES else step.redundancy for step in pending.steps
        )
        pose, origin = placement or (None, None)
        keyframe = keyframe._replace(redundancy=float(redundancy), pose=pose, origin=origin)
        excess = 0 if self._cap is None else memory.count + 1 - self._cap
        with store.writing():
            if self._highest_id is None:
                store.add_session(self.session, memory.sessions[self.session])
            memory.write(keyframe, arrival.observation, pending)
            self._write_links(closing)
            dropped = thin(store, excess, self._cap, keyframe, closing.links) if self._cap and excess > 0 else []
        self._highest_id = keyframe.id if self._highest_id is None else max(self._highest_id, keyframe.id)
        self._odometer, self.hindsight, self.anchor = arrival.odometer, closing.hindsight, anchor
        memory.commit(arrival.views, arrival.observation, pending, closing.links)
        for old, records in dropped:
            memory.forget(old, records)
        arrival.observation.seconds["store"] = time.perf_counter() - start
        return placement

    def add_loops(self, closing: Closing) -> None:
        if closing.closures:
            with self._store.writing():
                self._write_links(closing)
            self.hindsight, self.anchor = closing.hindsight, self._anchor_after(closing, None)
            self._memory.join(closing.links)

    def follow(self, anchor: Anchor | None) -> None:
        """Take over the correction of newly stored poses, if it is for the current odometry."""
        if anchor is not None and self.anchor is not None and anchor.segment == self.anchor.segment:
            self.anchor = anchor

    def _write_links(self, closing: Closing) -> None:
        for link in closing.links:
            self._store.add_link(link)
        if any(closure.placement is not None for closure in closing.closures):
            correction.mark_outdated(self._store)

    def _anchor_after(self, closing: Closing, reading: Odometry | None) -> Anchor | None:
        """The latest loop with a translation ties the odometry to the map, but never to a younger frame."""
        anchor = self.anchor
        if reading is not None and (anchor is None or anchor.segment != reading.segment):
            anchor = Anchor(reading.segment, np.eye(4), reading.segment)
        for closure in sorted(closing.closures, key=lambda each: (each.query.key, each.loop.score)):
            query, placement = closure.query, closure.placement
            # A similarity must not rescale odometry that is said to be metric.
            rescales = closure.link.kind is PoseKind.SIMILARITY and not self._memory.sessions[self.session].monocular
            if anchor is None or placement is None or query.odometry is None or rescales:
                continue
            if query.odometry.segment == anchor.segment and placement.origin <= anchor.origin:
                anchor = Anchor.at(query.odometry, placement)
        return anchor
