import re

from tutorials import from_pytorch
from xnnc.cli.main import main


def test_both_routes_read_digits_as_pytorch_does(tmp_path, capsys):
    from_pytorch.main(["--folder", str(tmp_path)])

    out = capsys.readouterr().out
    routes = re.findall(r"(\d+)% right, and within (\S+) of", out)
    assert [int(right) > 90 and float(error) < 1e-4 for right, error in routes] == [True, True]
    assert main(out.split("Next:")[1].split()[1:]) == 0
    assert re.search(r"Top classes:\n +[\d.]+% +7\n", capsys.readouterr().out)
