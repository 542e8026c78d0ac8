"""Finding the sequences, and printing their scores as Markdown."""

from pathlib import Path


def sequences_in(folder: Path) -> list[Path]:
    """A sequence is a folder with images/ and truth.npz."""
    return sorted(path.parent for path in folder.glob("*/truth.npz"))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(first: str, columns: list[str]) -> None:
    print_row(first, *columns)
    print("|---" * (len(columns) + 1) + "|")
