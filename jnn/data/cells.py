"""How numbers and missing values are spelled in the cells of a table."""

import re
import unicodedata

MISSING = ("?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
"""Missing in any column, besides an empty cell."""
MISSING_NUMBER = (
    *("na", "n.a.", "Na", "NAN", "None", "none", "Null", "-", "--", "–", "—", ".", ".."),
    *("#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"),
)
"""Missing among numbers, though each could name a category."""

# These patterns serve both Python's engine and Arrow's, which is RE2.
_DIGITS = (
    r"(?:[0-9]{1,3}(?:[ '’][0-9]{3})+(?:[.,][0-9]+)?"
    r"|[1-9][0-9]{0,2}(?:,[0-9]{2,3})*,[0-9]{3}(?:\.[0-9]+)?"
    r"|[1-9][0-9]{0,2}(?:\.[0-9]{3})+(?:,[0-9]+)?"
    r"|[0-9]*[.,][0-9]+|[0-9]+\.?)(?:[eE][-+]?[0-9]+)?"
)
_CURRENCY = "[$¢£¤¥฿\u20a0-\u20c0]"
QUANTITY = (
    rf"^(?P<sign>[-+]?)(?P<currency>(?:[A-Z]{{0,2}}{_CURRENCY})?) ?(?P<late_sign>[-+]?)"
    rf"(?P<digits>{_DIGITS}) ?(?P<unit>(?:[A-Za-zµμ°%Ω][A-Za-zµμ°%Ω/²³]{{0,7}}|{_CURRENCY})?)$"
)
"""A number, perhaps with grouped digits, a currency or a unit."""
AMBIGUOUS = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
"""Digits whose one mark may part decimals or thousands."""

_PLAIN = re.compile(rf"[-+−]?{_DIGITS}")


def is_number(cell: str) -> bool:
    return bool(_PLAIN.fullmatch(cell) or re.match(QUANTITY, tidied_number(cell)))


def is_plain_number(cell: str) -> bool:
    return bool(_PLAIN.fullmatch(cell))


def is_word(cell: str) -> bool:
    """Neither a number nor missing."""
    return bool(cell) and cell not in MISSING + MISSING_NUMBER and not is_number(cell)


def decimal_mark(digits: str) -> str | None:
    """The decimal mark that these digits prove, if any: `1,5` and `1.234.567` prove a comma."""
    marks = re.findall("[.,]", digits)
    if not marks or re.match(AMBIGUOUS, digits):
        return None
    return marks[-1] if marks.count(marks[-1]) == 1 else ",."[marks[-1] == ","]


def tidied(cell: str) -> str:
    """Without the differences that cannot be seen."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).replace("\xa0", " ").strip()
    return cell.strip(" \t\r\n\0\x1a")


def tidied_number(cell: str) -> str:
    """With ASCII digits, spaces and minus sign. Accountants' `(5)` and `5-` become `-5`."""
    if not cell.isascii():
        cell = re.sub(r"\d", lambda digit: str(int(digit[0])), cell)
        cell = re.sub(r"\s", " ", cell).translate(str.maketrans("−－．，", "--.,"))
    if cell.endswith((")", "-")):
        cell = re.sub(r"^\((.*)\)$|^(.+)-$", r"-\1\2", cell)
    return cell


def folded(cell: str) -> str:
    """Equal for texts that differ only in case, width, spacing or a final period."""
    return " ".join(unicodedata.normalize("NFKC", cell).casefold().split()).removesuffix(".")


def simplified(name: str) -> str:
    """Equal for two spellings of one column's name."""
    return re.sub(r"^#(?=.)|[\s_-]", "", folded(name))
