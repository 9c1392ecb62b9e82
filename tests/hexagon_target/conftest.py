import math

import pytest

from xnnc.hexagon_target import transfer
from xnnc.toolchain.qemu import ensure_qemu


@pytest.fixture(autouse=True, scope="module")
def emulator():
    ensure_qemu("hexagon", print)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XNNC_HEXAGON", "emulator")
        patch.delenv("XNNC_HEXAGON_TIMEOUT", raising=False)
        yield


@pytest.fixture(scope="module")
def free_transfer():
    """Send the DSP every region, however small: odd shapes are quickest to test small."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transfer, "CALL_COST", -math.inf)
        yield
