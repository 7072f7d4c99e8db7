"""Printing users' text safely."""

import re


def plain(text: str) -> str:
    """Escapes control characters, which could drive a terminal, as `\\x1b` and so on."""
    controls = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(controls, lambda found: ascii(found[0])[1:-1], text)


def show(*lines: str) -> None:
    for line in lines:
        print(plain(line), flush=True)
