import runpy

import pytest

LOOP = """
from feat2vec.model.arrays.compiled import compiled

@compiled()
def twice(number):
    return 2 * number
"""


@pytest.mark.parametrize("has_home", [True, False])
def test_code_is_compiled_whether_or_not_it_can_be_cached(tmp_path, monkeypatch, has_home):
    """Files stand in the way of the caches' folders, as permissions would not stop root."""
    (tmp_path / "loop.py").write_text(LOOP)
    (tmp_path / "__pycache__").touch()
    if not has_home:
        (tmp_path / "home").touch()
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    assert runpy.run_path(tmp_path / "loop.py")["twice"](21) == 42
    assert any(tmp_path.rglob("*.nbi")) == has_home
