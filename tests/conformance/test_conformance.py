"""A slice of ONNX's backend tests. `python -m tests.conformance` runs them all."""

import re

import pytest

from tests.conformance.cases import judge, load

SHARDS = 10
# The refusals that are by design. Any other is a failure.
LIMITS = (
    "must be tensors|string tensors|random|decoding images|disagree on the divisor"
    "|the operator (ai.onnx.(ml|preview.training).*|TfIdfVectorizer|DequantizePacked) is not"
)


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize(("suite", "one_in"), [("node", 25), ("simple", 2)])
def test_cases_pass_or_meet_a_known_limit(suite, one_in, shard):
    cases = load(suite)[::one_in][shard::SHARDS]
    assert cases
    failures = {
        case.name: (verdict, details)
        for case, (verdict, details) in zip(cases, judge(cases), strict=True)
        if verdict not in ("passed", "inexact")
        and not (verdict == "refused" and re.search(LIMITS, details))
    }
    assert failures == {}
