"""Makes text that others wrote safe to print."""

import unicodedata

# Controls, direction overrides, lone surrogates, and line and paragraph separators.
_UNSAFE = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})


def clean(text: str) -> str:
    """One line that a terminal only prints. A container chooses some of a status's words."""
    if text.isprintable():
        return text
    one_line = text.replace("\n", " ").replace("\t", " ")
    escaped = (ascii(c)[1:-1] if unicodedata.category(c) in _UNSAFE else c for c in one_line)
    return "".join(escaped)
