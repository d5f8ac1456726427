"""Finds out which fields were written in a record of database revision 1, which did not say."""

from itertools import product

from feat2vec.model.arrays.columns import fingerprint
from feat2vec.model.records import Record, to_json
from feat2vec.service.store.merge import Stored, Write, digest

MAX_DIFFERENCES = 10


def narrow_writes(
    stored: Stored, last_digest: int | None, source: Record, can_patch: bool
) -> Stored:
    """Such a record counts as PUT whole, and only a hash of the source's last record is known.
    Each value of that record is the stored or the new one, unless both sides changed it, so the
    mixes are tried. If none has the hash, the record stays as it is, which loses no write."""
    values = stored.values
    if values is None or all(write.source is not None for write in stored.writes.values()):
        return stored
    differing = [field for field in values | source if values.get(field) != source.get(field)]
    sides = [source, values] if len(differing) <= MAX_DIFFERENCES else [source]
    for choice in product(sides, repeat=len(differing)):
        mixed = source | {field: side.get(field) for field, side in zip(differing, choice)}
        last = {field: value for field, value in mixed.items() if value is not None}
        if fingerprint(to_json(last)) == last_digest:
            writes = {
                field: Write(write.at, digest(last.get(field)))
                for field, write in stored.writes.items()
                if values.get(field) != last.get(field) or write.at > stored.put_at or not can_patch
            }
            return stored._replace(writes=writes)
    return stored
