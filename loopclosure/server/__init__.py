"""The detector for other languages: MessagePack requests over a pipe or a Unix socket, and a C++ client."""

from pathlib import Path

INCLUDE_DIR = Path(__file__).parent / "cpp" / "include"
CMAKE_DIR = Path(__file__).parent / "cpp" / "cmake"
