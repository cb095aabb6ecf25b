"""The saved format, and its migrations."""

from ._format_1 import restore_old_paths
from ._parts import saved_as
from ._saved import FORMAT_VERSION, Saved, publish

__all__ = ["FORMAT_VERSION", "Saved", "publish", "restore_old_paths", "saved_as"]
