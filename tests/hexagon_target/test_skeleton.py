"""The DSP's library, called directly: it checks all that it is handed."""

import ctypes
import platform
import re
from ctypes import c_size_t, c_uint32, c_uint64, c_void_p
from types import SimpleNamespace

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from xnnc.toolchain.hexagon import build_emulator

LOAD, RUN = 0x02010000, 0x03020200
BAD_STATE, BAD_PARAMETER, UNSUPPORTED, BAD_HANDLE = (0x80000400 + n for n in (13, 14, 20, 44))


@pytest.fixture
def dsp(built):
    """An open session: `call(scalars, *buffers)`, and the sizes that the skeleton wants."""
    library, handle = ctypes.CDLL(build_emulator(platform.machine())), c_uint64()
    library.remote_handle64_invoke.argtypes = (c_uint64, c_uint32, c_void_p)
    library.remote_handle64_invoke.restype = c_uint32
    uri = f"file:///{built.dsp / 'skeleton.so'}?xnnc_skel_handle_invoke&_dom=cdsp"
    assert library.remote_handle64_open(uri.encode(), ctypes.byref(handle)) == 0

    def call(scalars, *buffers, handle=handle):
        arrays = [np.zeros(b, np.uint8) if isinstance(b, int) else b for b in buffers]
        fields = [field for array in arrays for field in (array.ctypes.data, array.nbytes)]
        return library.remote_handle64_invoke(handle, scalars, (c_size_t * len(fields))(*fields))

    source = (built.dsp / "dsp_program.c").read_text()
    inputs, outputs, kernels = map(
        int, re.search(r"region_0, (\d+), (\d+), (\d+)", source).groups()
    )
    weights = int(re.search(r"weight_bytes = (\d+)", source)[1])
    yield SimpleNamespace(call=call, weights=weights, run=(4, inputs, outputs, 4 * kernels))
    assert library.remote_handle64_close(handle) == 0


def test_it_runs_only_after_the_right_weights(dsp):
    for size in (0, dsp.weights - 1, dsp.weights + 1):
        assert dsp.call(LOAD, size) == BAD_PARAMETER
    assert dsp.call(RUN, *dsp.run) == BAD_STATE
    assert dsp.call(LOAD, dsp.weights) == 0
    assert dsp.call(RUN, *dsp.run) == 0


def test_it_checks_the_size_of_every_buffer(dsp):
    assert dsp.call(LOAD, dsp.weights) == 0
    for position in range(4):
        for change in (-1, 1, 128):
            sizes = [size + change * (at == position) for at, size in enumerate(dsp.run)]
            assert dsp.call(RUN, *sizes) == BAD_PARAMETER


def test_it_checks_the_region_the_method_and_the_handle(dsp):
    assert dsp.call(LOAD, dsp.weights) == 0
    for region in (1, 2**32 - 1):
        assert dsp.call(RUN, np.array([region], np.uint32), *dsp.run[1:]) == BAD_PARAMETER
    assert dsp.call(0x03020100, *dsp.run[:3]) == UNSUPPORTED
    assert dsp.call(0x04020200, *dsp.run) == UNSUPPORTED
    assert dsp.call(RUN, *dsp.run, handle=7) == BAD_HANDLE


def test_it_is_a_v66_library_that_needs_only_an_allocator(built):
    with ELFFile.load_from_path(built.dsp / "skeleton.so") as elf:
        assert (elf["e_machine"], elf["e_type"], elf["e_flags"]) == ("EM_QDSP6", "ET_DYN", 0x66)
        symbols = list(elf.get_section_by_name(".dynsym").iter_symbols())[1:]
        is_imported = {symbol.name: symbol["st_shndx"] == "SHN_UNDEF" for symbol in symbols}
    assert is_imported == {"malloc": True, "free": True, "xnnc_skel_handle_invoke": False}
