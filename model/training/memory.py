"""What training will need in memory, before it starts. Values and bags are not: they are mapped."""

import ctypes
import os
import resource
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from feat2vec.model.errors import TooLarge
from feat2vec.model.inference.table_model import Encoding
from feat2vec.model.records import Dataset

FIXED_BYTES = 600 << 20
"""torch, and a batch."""
COPIES = 2.2
"""Of the weights: those that train, and those that are saved."""
TOKEN_BYTES, RECORD_BYTES = 350, 200
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def check_memory(encodings: Mapping[str, Encoding], dataset: Dataset, dim: int) -> None:
    sizes = {
        (name, key): encoder.size
        for name, encoding in encodings.items()
        for key, encoder in encoding.encoders.items()
    }
    tokens, records = sum(sizes.values()), sum(map(len, dataset.values()))
    besides = FIXED_BYTES + TOKEN_BYTES * tokens + RECORD_BYTES * records
    needed, room = besides + COPIES * 4 * dim * tokens, memory_limit()
    if needed <= room:
        return
    cures = []
    if (fitting := int((room - besides) / (COPIES * 4 * max(tokens, 1)))) >= 8:
        cures.append(f"lower `dim` to {fitting // 8 * 8}")
    (table, field), largest = max(sizes.items(), key=lambda item: item[1])
    if field != encodings[table].table.id and encodings[table].fields[field].has_tokens:
        cures.append(f"raise `min_count` on {table}.{field}, which has {largest:,} values")
    raise TooLarge(
        f"training needs about {needed / 2**30:.1f} GiB, and has {room / 2**30:.1f}: "
        + ", or ".join([*cures, f"train on fewer than these {records:,} rows"])
    )


def memory_limit() -> float:
    """This process's share of the machine or container, within its own limit."""
    shared = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            shared.append(int(Path(path).read_text()))
    share, own = min(shared) / int(os.environ.get("LOCAL_WORLD_SIZE", 1)), resource.RLIMIT_DATA
    limit = resource.getrlimit(own)[0]
    return share if limit == resource.RLIM_INFINITY else min(share, limit)


def release_memory() -> None:
    """Batches of ever-changing sizes leave holes in glibc's heap, which would double the peak."""
    if _trim:
        _trim(0)
