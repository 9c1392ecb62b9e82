import re

from tutorials import offload_to_hexagon


def test_a_float_model_is_quantized_and_offloaded(small_mobilenet, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XNNC_HEXAGON", "")  # The tutorial sets it; this undoes that afterwards.
    offload_to_hexagon.main(["--folder", str(tmp_path)])

    out = capsys.readouterr().out
    assert float(re.search(r"([\d.]+)% of the MACs", out)[1]) >= 99
    assert float(re.search(r"([\d.]+)% from the CPU", out)[1]) < 10
    assert re.search(r"[\d,]+  depthwise", out)
