"""Showing what a run did: the HTML report, and the explanation of one pair."""

from loopclosure.report.collector import RunReport

__all__ = ["RunReport"]
