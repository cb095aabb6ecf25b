"""A page is written whole, or not at all."""

import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from ..helpers import by_first_column, first_is_positive, normal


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


@pytest.fixture(scope="module")
def one_row():
    return by_first_column(first_is_positive).fit(normal(200)).explain(normal(1))


def test_a_pipe_is_written_to_and_not_replaced(one_row, tmp_path):
    pipe = tmp_path / "review.html"
    os.mkfifo(pipe)
    with ThreadPoolExecutor(1) as pool:
        reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
        os.set_blocking(reader, True)
        with open(reader, "rb") as file:
            with pipe.open("wb"):  # holds the pipe open until the page is through
                page = pool.submit(file.read)
                one_row.to_html(pipe)
            assert page.result().decode() == one_row.to_html()
    assert pipe.is_fifo()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"details": ["Team"]}, TypeError, "details must be a dict of names and values"),
        ({"labels": [None]}, ValueError, "A label must be text or a number; got None"),
        ({"labels": ["fraud", "Fraud"]}, ValueError, "'Fraud' is 'fraud' in another spel"),
    ],
)
def test_a_page_with_bad_options_is_not_written(one_row, tmp_path, options, error, words):
    with pytest.raises(error, match=words):
        one_row.to_html(tmp_path / "review.html", **options)
    assert not list(tmp_path.iterdir())
