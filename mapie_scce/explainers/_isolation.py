"""Keep other packages away from the user's warnings, logging, output and randomness."""

import contextlib
import io
import logging
import random
import threading
import warnings
from collections.abc import Iterator

import numpy as np
import sklearn

# All of that state belongs to the process, so threads must take turns.
_lock = threading.RLock()


@contextlib.contextmanager
def isolated(seed: int = 0) -> Iterator[None]:
    """Seed the global generators and silence everything, then put it all back."""
    root, sink = logging.getLogger(), io.StringIO()
    with (
        _lock,
        sklearn.config_context(transform_output="default", enable_metadata_routing=False),
        warnings.catch_warnings(),
        contextlib.redirect_stdout(sink),
        contextlib.redirect_stderr(sink),
    ):
        saved = random.getstate(), np.random.get_state(), root.handlers, root.level
        try:
            warnings.simplefilter("ignore")
            root.handlers = [logging.NullHandler()]
            random.seed(seed)
            np.random.seed(seed)
            yield
        finally:
            random.setstate(saved[0])
            np.random.set_state(saved[1])
            root.handlers = saved[2]
            root.setLevel(saved[3])
