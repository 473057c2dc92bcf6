from livepath.speculation.loading import Build, Plan, plan_speculation
from livepath.speculation.metrics import SpeculationMetrics
from livepath.speculation.policy import Speculator
from livepath.speculation.proposer import Drafting, Progress, Workbench
from livepath.speculation.verifier import Candidate, Verdict, Verification

__all__ = [
    "Build",
    "Candidate",
    "Drafting",
    "Plan",
    "Progress",
    "SpeculationMetrics",
    "Speculator",
    "Verdict",
    "Verification",
    "Workbench",
    "plan_speculation",
]
