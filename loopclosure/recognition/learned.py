"""Recognising places across changes of light with DINOv2, beside the ordinary recogniser, whose word comes first."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from loopclosure.config import Config
from loopclosure.features.image import checked_mask, to_grey
from loopclosure.features.learned import Network
from loopclosure.recognition import Match, Recognition, Step
from loopclosure.recognition.learned_evidence import TO_CONFIRM, Run, lookalike_level, remembered
from loopclosure.recognition.learned_index import LearnedIndex, Proposal
from loopclosure.recognition.learned_views import LearnedView
from loopclosure.results import Check, Reason

# With this many inliers the features can see well, and their refusal stands.
_FEATURES_SEE = 60
_TAKEN = (Reason.ACCEPTED, Reason.HELD)


class _State(NamedTuple):
    """`undecided` are the keys that the ordinary recogniser holds, and `closed` those of the run that it accepted.

    `ready` are confirmed learned loops that wait for its decision.
    """

    lookalikes: tuple[float, ...] = ()
    run: Run | None = None
    ready: tuple[Match, ...] = ()
    undecided: frozenset[Any] = frozenset()
    closed: frozenset[Any] = frozenset()

    @property
    def held(self) -> set[Any]:
        held = (*(self.run.held if self.run else ()), *self.ready)
        return {comparison.query_key for comparison in held} - self.closed | self.undecided


class LearnedStep(NamedTuple):
    key: int
    recognition: Recognition
    attachments: dict[str, bytes]
    state: _State


class LearnedRecogniser:
    """`load(key)` gives a keyframe's "tokens" attachment. Only `commit`, `flush`, `remove` and `restore` change it."""

    def __init__(self, config: Config, load: Callable[[int], bytes]) -> None:
        self._network = Network.load(config.learned.model)
        self._index, self._state = LearnedIndex(self._network.fingerprint, load), _State()

    def describe(self, image: Any, mask: Any = None) -> LearnedView:
        grey = to_grey(image)
        mask = None if mask is None else checked_mask(mask, (grey.shape[1], grey.shape[0]))
        return LearnedView.of(self._network.tokens(grey)[1:], grey, mask)

    def observe(self, key: int, view: LearnedView, step: Step, excluded: Collection[int] = ()) -> LearnedStep:
        start, before, ordinary = time.perf_counter(), self._state, step.recognition
        proposal = self._index.propose(key, view, lookalike_level(before.lookalikes), [*excluded, *step.recent], None)
        run, lookalikes = before.run and before.run.missed(), before.lookalikes
        if proposal:
            found = proposal.comparison
            if found.score > proposal.bar and not _contradicts(ordinary, proposal):
                if before.run and self._continues(before.run, proposal):
                    run = before.run.extended(found, proposal.bar, view.tokens, proposal.light_changed)
                elif run is None and proposal.light_changed:
                    run = Run(found.match_key).extended(found, proposal.bar, view.tokens, proposal.light_changed)
            # A query is at one place at most, so every other place that it matches is a look-alike.
            # So is the best one, if it is in the same light and the features do not take it.
            revisiting = proposal.light_changed or (run and run.proven) or ordinary.reason in _TAKEN
            lookalikes = remembered(lookalikes, proposal.rival if revisiting else found.score)
        state, released = _settled(before._replace(lookalikes=lookalikes, run=run), key, ordinary)
        sightings = (*ordinary.sightings, *released)
        accepted = {sighting.query_key for sighting in sightings}
        reason, comparisons = ordinary.reason, ordinary.comparisons
        if proposal:
            bits = Check("learned evidence", run.bits if run and not run.misses else 0.0, TO_CONFIRM)
            found = replace(proposal.comparison, checks=(*proposal.comparison.checks, bits))
            if reason not in _TAKEN and key in accepted | state.held:
                reason = Reason.ACCEPTED if key in accepted else Reason.HELD
                comparisons = (replace(found, reason=reason), *comparisons)
            elif comparisons:
                comparisons = (*comparisons, found)
        expired = tuple(sorted(before.held - state.held - accepted))
        seconds = {**ordinary.seconds, "learned matching": time.perf_counter() - start}
        record = self._index.record(view, lookalike_level(lookalikes, assumed=0))
        recognition = Recognition(reason, sightings, comparisons, expired, seconds)
        return LearnedStep(key, recognition, {"learned": record, "tokens": view.to_bytes()}, state)

    def commit(self, step: LearnedStep) -> None:
        self._index.add(step.key, step.attachments["learned"], step.attachments["tokens"])
        self._index.join((loop.query_key, loop.match_key) for loop in step.recognition.sightings)
        self._state = step.state

    def flush(self, sightings: Iterable[Match]) -> tuple[Match, ...]:
        """The ordinary recogniser's last `sightings`, and the learned loops that waited for them in vain."""
        state, sightings = self._state, tuple(sightings)
        self._state = _State(state.lookalikes)
        closed = {sighting.query_key for sighting in sightings}
        return (*sightings, *(loop for loop in state.ready if loop.query_key not in closed))

    def query(
        self,
        view: LearnedView,
        recognition: Recognition,
        excluded: Collection[int] = (),
        allowed: Collection[int] | None = None,
    ) -> Recognition:
        """Adds the best place as a candidate. One frame cannot confirm it."""
        proposal = self._index.propose(None, view, 0.0, excluded, allowed)
        if not proposal:
            return recognition
        if proposal.comparison.score > proposal.bar and not recognition.sightings:
            found = replace(proposal.comparison, reason=Reason.UNCONFIRMED)
            reason = recognition.reason if recognition.reason is Reason.AMBIGUOUS else found.reason
            return replace(recognition, reason=reason, comparisons=(found, *recognition.comparisons))
        return replace(recognition, comparisons=(*recognition.comparisons, proposal.comparison))

    def remove(self, key: int) -> None:
        self._index.remove(key)

    def restore(self, rows: Iterable[tuple[int, int | None, bytes]], loops: Iterable[tuple[int, int]] = ()) -> None:
        """From (key, previous key, "learned" attachment) in key order, and the loops' (query, match) keys."""
        self._index.restore(rows)
        self._index.join(loops)

    def _continues(self, run: Run, proposal: Proposal) -> bool:
        near = self._index.around(run.match_key, run.reach)
        return run.match_key in proposal.place or proposal.comparison.match_key in near


def _contradicts(ordinary: Recognition, proposal: Proposal) -> bool:
    """Whether the features see well, and either refuse this frame or put it somewhere else."""
    best = ordinary.comparisons[0] if ordinary.comparisons else None
    if best is None or len(best.pairs) < _FEATURES_SEE:
        return False
    return ordinary.reason not in _TAKEN or best.match_key not in proposal.place


def _settled(state: _State, key: int, ordinary: Recognition) -> tuple[_State, tuple[Match, ...]]:
    """Release a confirmed run's loops, for those keyframes that the features, which give a pose, have not closed."""
    closed = state.closed | {sighting.query_key for sighting in ordinary.sightings}
    undecided = (state.undecided | ({key} if ordinary.reason is Reason.HELD else set())) - closed
    undecided -= set(ordinary.expired)
    run, ready = state.run, state.ready
    if run and run.confirmed:
        ready = (*ready, *(replace(loop, reason=Reason.ACCEPTED) for loop in run.held))
        run = run._replace(held=())
    released = tuple(loop for loop in ready if loop.query_key not in closed | undecided)
    ready = tuple(loop for loop in ready if loop.query_key in undecided)
    closed &= {loop.query_key for loop in run.held} if run else set()
    return state._replace(run=run, ready=ready, undecided=undecided, closed=closed), released
