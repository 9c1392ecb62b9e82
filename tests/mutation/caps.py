"""Caps on the memory and CPU time of a process that `isolated` has started."""

import faulthandler
import resource
import signal

_MEMORY_BYTES = 3 * 2**30


def cap(seconds):
    """From now, allocations past the cap fail, and SIGPROF ends the process after `seconds`."""
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.register(signal.SIGPROF, all_threads=False, chain=True)
    signal.setitimer(signal.ITIMER_PROF, seconds)
