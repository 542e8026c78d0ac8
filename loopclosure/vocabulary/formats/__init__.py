"""Vocabulary files: ours, and those of other libraries. Read by content, written by suffix."""
