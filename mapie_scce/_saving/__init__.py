"""The saved format, and all that is known of earlier ones."""

from ._format_1 import restore_old_paths
from ._parts import saved_as, to_plain
from ._saved import FORMAT_VERSION, Saved, publish
