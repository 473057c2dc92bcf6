from livepath.speculation.loading import ProposerFactory, SpeculationPlan, plan_speculation
from livepath.speculation.metrics import SpeculationMetrics
from livepath.speculation.policy import Speculator
from livepath.speculation.proposer import DraftContext, Drafting, Progress
from livepath.speculation.verifier import Candidate, Verdict, Verification

__all__ = [
    "Candidate",
    "DraftContext",
    "Drafting",
    "Progress",
    "ProposerFactory",
    "SpeculationMetrics",
    "SpeculationPlan",
    "Speculator",
    "Verdict",
    "Verification",
    "plan_speculation",
]
