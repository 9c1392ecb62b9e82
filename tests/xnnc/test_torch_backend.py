import subprocess
import sys

import pytest
import torch
from torch import nn

import xnnc


@pytest.fixture
def compiles(monkeypatch):
    """The reports of the libraries that get built."""
    reports, real = [], xnnc.compile
    monkeypatch.setattr(xnnc, "compile", lambda *a, **k: reports.append(real(*a, **k)))
    torch.manual_seed(0)
    torch.compiler.reset()
    return reports


def agree(fast, module, *inputs):
    with torch.no_grad():
        torch.testing.assert_close(fast(*inputs), module(*inputs), rtol=1e-4, atol=1e-5)


def test_a_library_follows_the_weights(compiles):
    first, second = (nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)).eval() for _ in range(2))
    fast = torch.compile(first, backend="xnnc", options={"backend": "xnnpack", "threads": 1})
    x = torch.randn(2, 4)
    agree(fast, first, x)
    agree(fast, first, -x)
    assert [len(report.inputs) for report in compiles] == [1]
    assert "xnnpack" in {node.backend for node in compiles[0].nodes}

    first[1].running_mean += 1
    agree(fast, first, x)
    agree(torch.compile(second, backend="xnnc"), second, x)
    agree(fast, first, x)
    assert len(compiles) == 3


def test_one_library_serves_every_size(compiles):
    def function(x, y):
        return (x.reshape(x.shape[0] * 2, -1) * 3).relu(), y.sum(0)

    fast = torch.compile(function, backend="xnnc", dynamic=True)
    for rows in (3, 5, 9):
        agree(fast, function, torch.randn(rows, 4), torch.randn(4, rows).T)
    assert len(compiles) == 1


def test_compiling_another_format_does_not_import_pytorch():
    program = "import sys, xnnc; xnnc.compile; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
