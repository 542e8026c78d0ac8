"""Any two views, judged as one frame would be in a map of one keyframe."""

from loopclosure.decision.reasons import explained
from loopclosure.detector.pipeline import Pipeline
from loopclosure.results import Reason
from loopclosure.retrieval.search import Proposal
from loopclosure.verification.match import Match
from loopclosure.verification.verifier import Verifier
from loopclosure.verification.view import IndexedFeatures


def compare_views(pipeline: Pipeline, query: IndexedFeatures, stored: IndexedFeatures) -> Match:
    match = Verifier(1, query, None, lambda _: stored, pipeline.matcher).match(Proposal(0, (0.0, 0.0, 0.0, 0.0)))
    decision = pipeline.filter.step((), [match], 1.0)
    verdict = (Reason.ACCEPTED, ()) if decision.released else None
    return explained(decision.matches[0], pipeline.filter.needed, verdict, is_held=False)
