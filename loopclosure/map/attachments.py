"""The names under which a map keeps a keyframe's extra data. `features.tokens` has those of the tokens."""

SCENE, NAME, DESCRIPTOR, NETWORK = "scene", "name", "descriptor", "learned"
