"""One emulator inside another: the Arm library starts qemu-hexagon."""

import numpy as np

from tests.hexagon_target.cases import convolution
from tests.support import checks
from tests.support.aarch64 import on_aarch64  # noqa: F401
from xnnc.toolchain.qemu import ensure_qemu


def test_an_arm_library_offloads_to_hexagon(monkeypatch):
    ensure_qemu("hexagon", print)
    monkeypatch.setenv("XNNC_HEXAGON", "emulator")
    case, output = convolution()
    proto = case.model(output)
    with checks.compiled(proto, offload="hexagon") as (library, report):
        (actual,) = library.run(case.feed).values()
    assert "hexagon" in {node.backend for node in report.nodes}
    (expected,) = checks.onnx_runtime(proto, case.feed)
    np.testing.assert_allclose(actual.astype(int), expected, atol=1)
