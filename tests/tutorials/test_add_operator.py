import re
import subprocess
import sys
from pathlib import Path


def test_the_operator_is_refused_and_then_fused(tmp_path):
    # In a process of its own, because it adds to the table of converters.
    command = [sys.executable, "-m", "tutorials.add_operator", "--folder", tmp_path]
    out = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert re.search(r"Before: .*tutorial.Snake is not supported", out)
    assert re.findall(r"After: \w+ computes (.*)", out) == ["Add, Snake"]
    assert float(out.split()[-1]) < 1e-5
