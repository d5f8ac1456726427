"""What people write around a number: a currency, a unit, and other signs for minus."""

from typing import NamedTuple

import regex

from feat2vec.model.fields.unicode import normalize

_CURRENCY = (
    r"[A-Z]{0,3}\p{Sc}|(?:USD|EUR|GBP|CHF|CAD|AUD|NZD|JPY|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|ZAR"
    r"|AED|IDR|Rs|Rp|RM|kr|Fr)\.?"
)
_SCALE = r"(?:/ ?|out of )(?:5|10|100)(?: stars)?"
_UNIT = rf"{_SCALE}|" + r"[\p{L}\p{Sc}%°\"][\p{L}\p{Sc}/.]{0,11}(?:(?<=m)[23])?"
_AMOUNT = regex.compile(
    rf"(?P<sign>[-+]?) ?(?:(?P<currency>{_CURRENCY}) ?)?(?P<inner_sign>-?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,'’ ]*[0-9])?(?:[.,](?!-))?(?:[eE][-+]?[0-9]+)?)"
    rf"(?P<tail>[.,]-|[-+]?) ?(?P<unit>{_UNIT})?"
)
_MINUS_SIGNS = str.maketrans("−–", "--")
_DECIMAL_POINT_CURRENCIES = ("$", "£", "¥", "₹", "us$")


class Amount(NamedTuple):
    number: str
    """Its sign and digits."""
    unit: str
    """In lower case and the singular, or empty."""
    is_grouped: bool
    """Whether a mark before three digits groups thousands, as in `$1,200` or `2.000+`."""


def split_amount(text: str) -> Amount | None:
    text = normalize("NFKC", text).strip().translate(_MINUS_SIGNS)
    in_brackets = text.startswith("(") and text.endswith(")")
    found = _AMOUNT.fullmatch(text[1:-1] if in_brackets else text)
    if found is None or (found["currency"] and found["unit"] and not found["unit"].isupper()):
        return None
    signs = [found["sign"], found["inner_sign"], found["tail"]].count("-") + in_brackets
    if signs > 1:
        return None
    unit = plain_unit(f"{found['currency'] or ''}{found['unit'] or ''}")
    is_money = (
        unit in _DECIMAL_POINT_CURRENCIES and bool(found["currency"]) and "," in found["digits"]
    )
    return Amount("-" * signs + found["digits"], unit, is_money or found["tail"] == "+")


def plain_unit(unit: str) -> str:
    unit = normalize("NFKC", unit).casefold().rstrip(".")
    return unit[:-1] if len(unit) > 2 and unit.endswith("s") and unit[-2] != "s" else unit


def is_sign(unit: str) -> bool:
    """Whether a unit is a currency sign or per cent, which people write in only some cells."""
    return regex.fullmatch(r"[a-z]{0,3}\p{Sc}|%", unit) is not None
