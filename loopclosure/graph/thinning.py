"""Keeping a map under its cap, at the least cost in places and constraints."""

from collections.abc import Sequence

from loopclosure.camera.pose_algebra import scaled, unscaled
from loopclosure.camera.rigid import inverse
from loopclosure.graph.odometry import step_between
from loopclosure.graph.uncertainty import carried
from loopclosure.store import Keyframe, Link, MapStore

_SPARED = 16  # The latest keyframes carry the sequence evidence and the loops that are held back.


def thin(
    store: MapStore, excess: int, cap: int, newest: Keyframe, reported: Sequence[Link] = ()
) -> list[tuple[Keyframe, list[bytes]]]:
    """Inside a transaction, remove the `excess` most redundant keyframes. Returns them with their records.

    The ends of the loops being `reported` go last, since the caller is about to ask for them.
    """
    ends = {key for link in reported for key in (link.query, link.match)}
    spared_from = newest.key - min(_SPARED, cap // 4) * newest.cameras
    dropped = []
    for _ in range(excess):
        keyframe = store.most_redundant(spared_from, ends) or store.most_redundant(newest.key, ends)
        keyframe = keyframe or store.most_redundant(newest.key)
        assert keyframe is not None
        before, after, links = store.before(keyframe), store.after(keyframe), store.links_of(keyframe.key)
        dropped.append((keyframe, store.remove(keyframe)))
        # What this keyframe covered is now covered only as far as it was covered itself.
        partners = [store.keyframe_of_view(link.query) for link in links if link.match == keyframe.key]
        for other in filter(None, [after, *partners]):
            store.set_redundancy(other.key, other.redundancy * keyframe.redundancy)
        _hand_over(store, keyframe, links, [other for other in (before, after) if other is not None])
    return dropped


def _hand_over(store: MapStore, keyframe: Keyframe, links: list[Link], neighbours: list[Keyframe]) -> None:
    """Keyframes with loops are the redundant ones, so the best loop moves to a neighbour that has none."""
    odometry, constraints = keyframe.odometry, [link for link in links if link.pose is not None]
    if odometry is None or not constraints:
        return
    link = max(constraints, key=lambda link: link.inliers)
    assert link.pose is not None and link.covariance is not None
    heirs = [
        (abs(other.odometry.travelled - odometry.travelled), other.key, other.odometry)
        for other in neighbours
        if other.odometry is not None and other.odometry.segment == odometry.segment
        if other.key not in (link.query, link.match) and all(own.pose is None for own in store.links_of(other.key))
    ]
    if not heirs:
        return
    _, key, heir = min(heirs, key=lambda heir: heir[:2])
    step, noise = step_between(odometry, heir) if key > keyframe.key else step_between(heir, odometry).inverted()
    if link.query == keyframe.key:
        pose = unscaled(scaled(link.pose, link.scale) @ step)[0]
        store.add_link(link._replace(query=key, pose=pose, covariance=carried(link.covariance, step) + noise))
    else:
        pose = inverse(step) @ link.pose
        store.add_link(link._replace(match=key, pose=pose, covariance=link.covariance + carried(noise, pose)))
