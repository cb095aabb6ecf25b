"""A page is written whole, or not at all."""

import resource
import signal

import pytest


def test_a_full_disk_leaves_last_nights_page(clf, X_new, tmp_path):
    path, queue = tmp_path / "review.html", clf.triage(X_new).queue
    path.write_text("last night")
    path.chmod(0o600)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"review\.html"):
            queue.to_html(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["last night"]
    queue.to_html(path)
    assert (path.read_text("utf-8"), path.stat().st_mode & 0o777) == (
        queue.to_html(),
        0o600,
    )
