import re
import subprocess
import sys
from pathlib import Path


def test_the_operator_is_folded_and_fused(tmp_path):
    # In a process of its own, because it adds to the table of operators.
    command = [sys.executable, "-m", "tutorials.add_operator", "--folder", tmp_path]
    out = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert out.startswith("Snake: folded\nAdd: tvm\nSnake: tvm\n")
    assert re.findall(r"\w+ computes (.*)", out) == ["Add, Snake"]
    assert float(out.split()[-1]) < 1e-5
