"""The reasons for decisions, with their wording, figure and page."""

from ._explanation import Explanation
from ._explanations import Explanations, Triage, origin_of, reindexed, rows_of, signed
from ._facts import Change, Details, Factor, Facts, Origin, Word
from ._matching import Row, find_batches, match_rows, possible_ids, row_text
from ._verdicts import Export, read_export, read_labels_of
from ._wording import listed, show_value, with_commas

__all__ = ["Explanation", "Explanations", "Triage"]
