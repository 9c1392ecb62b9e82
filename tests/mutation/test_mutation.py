from tests.mutation.judge import PASSES, judge
from tests.mutation.mutants import mutant


def test_mutants_run_or_are_refused():
    mutants = list(map(mutant, range(100)))
    verdicts = dict(zip((item.name for item in mutants), judge(mutants), strict=True))
    assert {name: found for name, found in verdicts.items() if found[0] not in PASSES} == {}
    assert {"ran", "refused"} <= {verdict for verdict, _ in verdicts.values()}
