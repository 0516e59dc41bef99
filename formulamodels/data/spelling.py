"""Tell when two column names, or two levels, are one word that was typed or saved in two ways."""

from __future__ import annotations

import unicodedata

# Zero-width spaces and byte-order marks are dropped, and no-break spaces become plain ones.
_INVISIBLE = {0x200B: None, 0x2060: None, 0xFEFF: None, 0x00A0: " ", 0x202F: " "}


def tidy(text: str) -> str:
    """Remove differences that nobody can see: spaces at the ends, and how accents are encoded."""
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", text.translate(_INVISIBLE)).strip()


def loosely(text: str) -> str:
    """Also remove those that may be slips: case, repeated spaces and look-alike letters."""
    if not (text.isascii() and text.isprintable()):
        letters = unicodedata.normalize("NFKC", text)
        text = "".join(each for each in letters if each.isprintable() or each.isspace())
    return " ".join(text.casefold().split())
