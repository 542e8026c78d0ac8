"""The names under which a map keeps a keyframe's extra data."""

SCENE, NAME, DESCRIPTOR, LEARNED, TOKENS = "scene", "name", "descriptor", "learned", "tokens"
