import re

from tutorials import quantize


def test_it_compares_size_speed_and_accuracy(small_mobilenet, tmp_path, capsys):
    quantize.main(["--folder", str(tmp_path)])

    out = capsys.readouterr().out
    rows = re.findall(r"^(\w+) +([\d.]+) MB +[\d.]+ ms +([\d.]+)%", out, re.MULTILINE)
    names, sizes, errors = zip(*((name, float(a), float(b)) for name, a, b in rows), strict=True)
    assert names == ("fp32", "fp16", "int8")
    assert sizes[0] > sizes[1] > sizes[2]
    assert 0 == errors[0] < errors[1] < errors[2] < 15
