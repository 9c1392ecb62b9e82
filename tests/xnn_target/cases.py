"""Checks batches of cases, and that XNNPACK computed them."""

from hypothesis import HealthCheck, Phase, settings

from tests.support import checks
from tests.support.batches import side_by_side

# Each example is a whole batch of cases, and costs a compile.
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=4,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


def on_xnnpack(proto, *feeds, runs_on="xnnpack", **options):
    return checks.check(proto, *feeds, runs_on=runs_on, backend="xnnpack", **options)


def check_cases(cases, **options):
    return on_xnnpack(*side_by_side(cases), **options)


def run_cases(cases):
    """Return each case's result, having checked that XNNPACK computed it."""
    proto, feed = side_by_side(cases)
    with checks.compiled(proto, backend="xnnpack") as (library, report):
        assert [(n.op, n.reason) for n in report.nodes if n.backend != "xnnpack"] == []
        return list(library.run(feed).values())
