import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(("script", "depth"), [("depth_svi.py", 1), ("depth_fit.py", 2)])
def test_example_finds_its_depth(script, depth, capsys):
    runpy.run_path(str(EXAMPLES / script))
    printed = capsys.readouterr().out
    assert f"scope: {depth}\n" in printed
    assert float(re.search(r"accuracy: (\S+)", printed)[1]) > 0.88


def test_example_with_own_layers_finds_its_depth(capsys):
    runpy.run_path(str(EXAMPLES / "depth_layers.py"))
    printed = capsys.readouterr().out
    assert "hops that are on: 2\n" in printed
    assert float(re.search(r"accuracy: (\S+)", printed)[1]) > 0.88
