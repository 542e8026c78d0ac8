"""Visual words: the tree, clustering and file formats."""

from loopclosure.vocabulary.model import Vocabulary
from loopclosure.vocabulary.weights import idf

__all__ = ["Vocabulary", "idf"]
