"""What a map holds, in words."""

from collections import Counter

from loopclosure.store.writer import MapStore


def describe(store: MapStore) -> list[tuple[str, str]]:
    """Rows of a heading and its value."""
    assert store.path is not None
    vocabulary, keyframes = store.vocabulary(), list(store.keyframes())
    session_of = {keyframe.key: keyframe.session for keyframe in keyframes}
    links = [link for link in store.links() if link.query in session_of and link.match in session_of]
    kinds = Counter(str(link.kind or "without a pose") for link in links)
    across = sum(session_of[link.query] != session_of[link.match] for link in links)
    origins = Counter(keyframe.origin for keyframe in keyframes if keyframe.pose is not None)
    sizes = Counter(session_of.values())
    loops = ", ".join([*(f"{count} {kind}" for kind, count in kinds.most_common()), f"{across} between sessions"])
    frames = "one frame" if len(origins) == 1 else f"{len(origins)} frames that no loop joins"
    rows = [
        ("format", str(store.format_version)),
        ("size", f"{store.path.stat().st_size / 1e6:.1f} MB"),
        ("vocabulary", f"{vocabulary.size} {vocabulary.descriptor} words, {vocabulary.fingerprint}"),
        ("keyframes", str(len(keyframes))),
        ("loops", f"{len(links)} ({loops})" if links else "0"),
        ("poses", f"{origins.total()}, in {frames}" if origins else "none"),
    ]
    for number, session in store.sessions().items():
        cameras = "no camera" if session.rig is None else " + ".join(camera.model for camera in session.rig)
        rows.append(
            (f"session {number}", ", ".join(filter(None, (f"{sizes[number]} keyframes", cameras, session.name))))
        )
    return rows
