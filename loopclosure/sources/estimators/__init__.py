"""Keyframes, poses and landmarks from the topics of VINS and OpenVINS, in a bag or live."""
