"""Find the change and the factors to show for a row."""

from ._decision_search import DECISION_KINDS, SAMPLE_SIZE, search_decisions
from ._reasoner import KINDS, Reasoner, Request
