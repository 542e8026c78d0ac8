"""Deciding whether two views show the same place, and how they lie to each other."""
