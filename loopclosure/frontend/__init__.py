"""What `run` and the node share: from the frames of a source to keyframes for the detector."""
