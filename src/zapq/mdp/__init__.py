"""Finite models, their simulation, and their exact solutions."""

from zapq.mdp.examples import Gridworld, gridworld, six_state
from zapq.mdp.model import MDP
from zapq.mdp.named import named_model
from zapq.mdp.sampling import Simulator, sample_start, sample_transition
from zapq.mdp.solution import Solution
from zapq.mdp.solvers import bellman, evaluate_policy, solve

__all__ = [
    "MDP",
    "Gridworld",
    "Simulator",
    "Solution",
    "bellman",
    "evaluate_policy",
    "gridworld",
    "named_model",
    "sample_start",
    "sample_transition",
    "six_state",
    "solve",
]
