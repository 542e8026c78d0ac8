"""Vocabulary files: ours, and those of other libraries."""
