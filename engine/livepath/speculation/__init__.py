from livepath.speculation.loading import (
    ProposerFactory,
    SpeculationPlan,
    plan_default_speculation,
    plan_speculation,
)
from livepath.speculation.metrics import SpeculationMetrics
from livepath.speculation.policy import Speculator
from livepath.speculation.proposer import DraftContext, DraftInput, DraftState
from livepath.speculation.verifier import Candidate, Verdict, Verification

__all__ = [
    "Candidate",
    "DraftContext",
    "DraftInput",
    "DraftState",
    "ProposerFactory",
    "SpeculationMetrics",
    "SpeculationPlan",
    "Speculator",
    "Verdict",
    "Verification",
    "plan_default_speculation",
    "plan_speculation",
]
