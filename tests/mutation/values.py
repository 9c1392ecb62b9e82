"""Numbers that are likely to be mishandled."""

import math

import numpy as np

_INTEGERS = (
    *(-2, -1, 0, 1, 2, 3, 4, 5, 7, 8, 33, 255, 256, 1000),
    *(2**16, 2**20, 2**31 - 1, -(2**31), 2**31, 2**32, 2**40, 2**62, 2**63 - 1, -(2**63)),
)
_FLOATS = (0.0, -0.0, -1.0, 0.5, 1e-45, 1e-9, 1e9, 3e38, math.inf, -math.inf, math.nan)


def other_integer(random, old, bits=64):
    near = [old + 1, old - 1, -old, 2 * old]
    choices = [n for n in (*near, *near, *_INTEGERS) if -(2 ** (bits - 1)) <= n < 2 ** (bits - 1)]
    return random.choice([n for n in choices if n != old])


def other_number(random, old, bits=64):
    return random.choice(_FLOATS) if isinstance(old, float) else other_integer(random, old, bits)


def other_list(random, old, change):
    """Return `old` with an item dropped, repeated, moved or passed through `change`."""
    items = list(old)
    if not items:
        return [change(0)]
    at = random.randrange(len(items))
    match random.randrange(10):
        case 0:
            del items[at]
        case 1:
            items.insert(at, items[at])
        case 2:
            items.append(items.pop(at))
        case 3:
            items = random.choice([[], items * 2, [change(items[at])] * len(items)])
        case _:
            items[at] = change(items[at])
    return items


def other_array(random, array):
    """Return a copy of `array` with one element changed."""
    array = array.copy()
    if array.size:
        at = random.randrange(array.size)
        old = array.flat[at].item()
        with np.errstate(all="ignore"):
            array.flat[at] = np.array(other_number(random, old)).astype(array.dtype)
    return array
