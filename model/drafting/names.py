"""What a column's name says about its meaning."""

import re
from functools import cache
from typing import Literal, NamedTuple

from feat2vec.model.fields.words import words


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARTICLE_CODES = word_set("sku asin isbn ean gtin upc barcode")
ID_WORDS = ARTICLE_CODES | word_set("id uuid guid key handle")
CODE_WORDS = ID_WORDS | word_set("code zip zipcode postcode phone ref nr no num number nummer")
TITLE_WORDS = word_set("name title description")
PRICE_WORDS = word_set("price cost preis prix precio prijs")

Role = Literal["user", "basket", "item"]
_ROLE_WORDS: dict[Role, frozenset[str]] = {
    "user": word_set(
        "user customer cust member visitor reviewer buyer account client shopper profile "
        "kunde kunden cliente usuario klant utilisateur"
    ),
    "basket": word_set(
        "order invoice transaction session basket cart receipt bill visit playlist "
        "bestell auftrags rechnungs commande pedido"
    ),
    "item": word_set(
        "item product prod article lineitem stock movie film book track song artist game video "
        "recipe course listing business artikel produkt produit producto produto"
    ),
}
_JOINED = re.compile(
    rf"({'|'.join(sorted(frozenset().union(*_ROLE_WORDS.values())))}|event|unit)"
    rf"({'|'.join(sorted(CODE_WORDS | TITLE_WORDS))}|date|datum|time|type|price)"
)


@cache
def name_words(name: str) -> list[str]:
    """The words of `unit_price`, `UnitPrice` or `unitprice`. A unit in brackets is left off."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"(?<=\S) *\(.*\)$", "", name))
    found = ((word, _JOINED.fullmatch(word)) for word in words(spaced))
    return [part for word, joined in found for part in (joined.groups() if joined else [word])]


def has_word(name: str, wanted: frozenset[str]) -> bool:
    return not wanted.isdisjoint(name_words(name))


def ends_in(name: str, wanted: frozenset[str]) -> bool:
    return not wanted.isdisjoint(name_words(name)[-1:])


def mentions(name: str, role: Role) -> bool:
    return any(word.removesuffix("s") in _ROLE_WORDS[role] for word in name_words(name))


class Meaning(NamedTuple):
    role: Role
    noun: str
    """What the column names: a customer, an invoice, a product."""
    rank: int
    """Higher for an id than for a name."""


def meaning_of(name: str) -> Meaning | None:
    """What a column of a log identifies, if its name tells."""
    stem = name_words(name)
    if ends_in(name, ARTICLE_CODES):
        return Meaning("item", "product", 3)
    if stem in (["uid"], ["email"], ["e", "mail"]):
        return Meaning("user", "user" if stem == ["uid"] else "customer", 2)
    if len(stem) > 1 and (stem[-1] in CODE_WORDS - {"phone", "zip"} or stem[0] == "id"):
        stem, rank = stem[1:] if stem[0] == "id" else stem[:-1], 4
        stem = stem[:-1] if stem[1:] and stem[-1] in ("unique", "pseudo") else stem
    elif len(stem) > 1 and stem[-1] in TITLE_WORDS | {"email"}:
        stem, rank = stem[:-1], 1 + (stem[-1] == "email")
    elif stem and stem[-1] != "stock":
        rank = 2
    else:
        return None
    nouns = (stem[-1], stem[-1].removesuffix("s")) if rank != 2 else (stem[-1],)
    if rank == 4 and "item" in nouns and stem[-2:-1] in (["order"], ["line"]):
        return None  # the number of the line, not of what it holds
    for role, known in _ROLE_WORDS.items():
        for noun in known.intersection(nouns):
            return Meaning(role, "product" if noun in ("stock", "lineitem", "prod") else noun, rank)
    return None
