"""Words as features, and as changes."""

from ._deletions import Deletion, find_deletions, with_texts
from ._features import Encoder, TextFeatures
from ._student import MAX_TEXTS, TextErrorModel, TextReader, TextStudent
