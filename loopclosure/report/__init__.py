"""Showing what a run did: the HTML report, and the explanation of one pair."""

from loopclosure.report.collector import RunReport
from loopclosure.report.records import RunFacts

__all__ = ["RunFacts", "RunReport"]
