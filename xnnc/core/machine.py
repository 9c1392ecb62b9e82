"""The CPUs that xnnc compiles for."""

import platform
from dataclasses import dataclass, replace
from pathlib import Path

from xnnc.core.errors import Error


@dataclass(frozen=True)
class Machine:
    """An instruction set. Kernels derive their tile sizes from these figures alone."""

    name: str
    arch: str
    llvm_cpu: str
    vector_bytes: int
    vector_registers: int
    features: tuple[str, ...] = ()  # As cpuinfo spells them; a library checks them when created.
    llvm_features: tuple[str, ...] = ()  # Beyond those of `llvm_cpu`.
    system: str = "linux-gnu"
    index_type: str = "int64"

    @property
    def has_vnni(self) -> bool:
        return "avxvnni" in self.features or "avx512vnni" in self.features

    @property
    def multiplies_bfloat16(self) -> bool:
        return "avx512bf16" in self.features

    @property
    def triple(self) -> str:
        return f"{self.arch}-{self.system}"


_V3 = ("avx2", "fma3", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_PREFETCH = ("+prfchw",)  # The few of these CPUs that lack PREFETCHW ignore it.
_AVX2 = Machine("x86-64-v3", "x86_64", "x86-64-v3", 32, 16, _V3, _PREFETCH)
_AVX512 = Machine("x86-64-v4", "x86_64", "x86-64-v4", 64, 32, _V4, (*_PREFETCH, "-prefer-256-bit"))


def _extended(machine: Machine, name: str, feature: str) -> Machine:
    features, for_llvm = (*machine.features, feature), (*machine.llvm_features, f"+{feature}")
    return replace(machine, name=name, features=features, llvm_features=for_llvm)


_AVX512_VNNI = _extended(_AVX512, "x86-64-v4-vnni", "avx512vnni")

# For each architecture, later entries are faster.
MACHINES = {
    machine.name: machine
    for machine in (
        Machine("x86-64", "x86_64", "x86-64", 16, 16),
        Machine("x86-64-v2", "x86_64", "x86-64-v2", 16, 16, ("sse4_2", "popcnt")),
        _AVX2,
        _extended(_AVX2, "x86-64-v3-vnni", "avxvnni"),
        _AVX512,
        _AVX512_VNNI,
        _extended(_AVX512_VNNI, "x86-64-v4-bf16", "avx512bf16"),
        Machine("aarch64", "aarch64", "generic", 16, 32, (), ("+neon",)),
    )
}

_LINUX_FLAGS = {
    "fma3": "fma",
    "bmi": "bmi1",
    "lzcnt": "abm",
    "avxvnni": "avx_vnni",
    "avx512vnni": "avx512_vnni",
    "avx512bf16": "avx512_bf16",
}


def missing_features(machine: Machine) -> list[str]:
    """Return the features of `machine` that this CPU lacks."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return [name for name in machine.features if _LINUX_FLAGS.get(name, name) not in flags]


def find_machine(target: str) -> Machine:
    """Return the machine that a `target` option names; "host" is the best that runs here."""
    if target in MACHINES:
        return MACHINES[target]
    if target != "host":
        raise Error(f"unknown target {target!r}; choose from host, {', '.join(MACHINES)}")
    for machine in reversed(MACHINES.values()):
        if machine.arch == platform.machine() and not missing_features(machine):
            return machine
    raise Error(f"xnnc cannot compile for this {platform.machine()} host")
