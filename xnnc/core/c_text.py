"""Values as C literals."""

import math
import string

_PLAIN = frozenset((string.ascii_letters + string.digits + " !#$%&'()+,-./:;<=>[]^_{|}~").encode())


def c_string(text: str) -> str:
    """Quote any text. Octal escapes cannot run into the next character or form a trigraph."""
    data = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in data) + '"'


def c_float(value: float) -> str:
    """Spell a float32 exactly."""
    if math.isnan(value):
        return "NAN"
    if math.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return f"{float(f'{value:.9g}')!r}f"
