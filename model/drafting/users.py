"""Which ids stand for guests, and which spellings for one user."""

import re

from feat2vec.model.drafting.draft import Draft
from feat2vec.model.drafting.selection import Profile
from feat2vec.model.errors import show
from feat2vec.model.sources.quoting import sql_text

_GUEST = (
    r"\W*(-1|(guest|gast|invit[eé]|invitado|anon|anonym(e|ous)?|unknown|unbekannt|undefined|"
    r"not.?set|walk.?in|laufkunde|none|no.?e?.?mail|no.?reply)"
    r"(.?(user|customer|checkout|kunde))?(@.*)?)\W*"
)
_GUEST_NUMBER = re.compile(r"0[0-]*(\.0)?|9{4,}")
"""These may as well be the id of one customer."""
BUSIEST = 1000
MIN_ROWS = 10
"""Fewer may stand out by chance."""


def guest_ids(draft: Draft, user: Profile) -> list[str]:
    """The ids that all guests share. One that only its number of rows gives away is reported."""
    ids = user.rows.where(f"{user.id} is not null").then(
        "ids", [f"{user.id} as id", "count(*) as n"], "group by 1"
    )
    named = ids.where(f"regexp_full_match(id, {sql_text(_GUEST)}, 'i')").fetch(["id"], "order by 1")
    found = [key for (key,) in named if key not in user.gaps]
    counts = dict(ids.fetch(["id", "n"], f"order by n desc, id limit {BUSIEST}"))
    counts = {key: n for key, n in counts.items() if key not in (*found, *user.gaps)}
    if len(counts) > 1:
        found += _guest_numbers(counts, ids.value("median(n)"), user.filled)
        _note_giant(draft, user, {key: n for key, n in counts.items() if key not in found})
    draft.notices += (f"{show(key)} in {show(user.name)} is taken for a guest" for key in found)
    return [*user.gaps, *found]


def _guest_numbers(counts: dict[str, int], usual: float, total: int) -> list[str]:
    """Those with far more rows than any other id. Or with far more than is usual, and either the
    most or 1% of all, as a wholesaler may be busier still."""
    most, second, *_ = counts.values()
    least = min(3 * second, max(MIN_ROWS, 3 * usual, min(most, total / 100)))
    return [key for key, n in counts.items() if n >= least and _GUEST_NUMBER.fullmatch(key)]


def _note_giant(draft: Draft, user: Profile, counts: dict[str, int]) -> None:
    """`counts` starts with the busiest."""
    if len(counts) < 10:
        return
    (key, most), (_, second), *_ = counts.items()
    if most >= max(5 * second, user.filled / 20):
        draft.notices.append(
            f"{show(key)} in {show(user.name)} has {most / user.filled:.0%} of the rows: if it "
            f"stands for all guests, read that column as nullif({user.text}, {sql_text(key)})"
        )


def note_emails(draft: Draft, ids: Profile) -> None:
    """`Profile.id` puts them in lower case."""
    if ids.is_email:
        draft.notices.append(
            f"the emails in {show(ids.name)} are read in lower case: send them so in requests"
        )
