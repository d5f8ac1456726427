import re

import pytest

from feat2vec.display import progress_bar
from feat2vec.model.errors import Unavailable
from feat2vec.model.progress import listening, tracked
from feat2vec.service.index.subprocesses import run_module


def test_a_log_gets_one_line_for_a_stage(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    with progress_bar() as progress:
        progress("indexing", 0, 1)
        list(tracked("items", [range(2048), range(52)], 2100))
        progress("indexing: more", 1, 2)
    assert capsys.readouterr().err == "indexing\n"


def test_a_terminal_shows_the_stage_and_how_far_its_loop_is(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    with progress_bar() as progress:
        progress("indexing", 0, 1)
        chunks = tracked("[items]", [range(2048), range(52)], 2100)
        next(chunks), next(chunks)
    assert re.search(r"indexing.*\n.*\[items\].*2,048 of 2,100", capsys.readouterr().err)


def test_a_subprocess_reports_its_progress_apart_from_its_error(tmp_path, monkeypatch):
    (tmp_path / "failing.py").write_text(
        "import sys\nfrom feat2vec.model.progress import tracked\n"
        "print('no room', file=sys.stderr)\nlist(tracked('graph', ['abc'], 3))\nsys.exit(1)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    heard = []
    with listening(lambda *told: heard.append(told)), pytest.raises(Unavailable, match=": no room"):
        run_module("failing")
    assert heard == [("graph", 0, 3), ("graph", 3, 3), ("", 0, 0)]
