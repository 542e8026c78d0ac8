"""Offline jobs that make vocabularies and scene models."""
