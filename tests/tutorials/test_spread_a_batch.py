import re

from tutorials import spread_a_batch


def test_every_way_gives_the_whole_batch_s_answer(tmp_path, capsys):
    spread_a_batch.main(["--folder", str(tmp_path)])

    errors = dict(re.findall(r"(\w+): 10000 rows, within (\S+)", capsys.readouterr().out))
    assert list(errors) == ["threads", "multiprocessing", "Dask"]
    assert max(map(float, errors.values())) < 1e-5
