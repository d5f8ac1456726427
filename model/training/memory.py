"""Estimates peak memory before training starts. Memory-mapped data is not counted."""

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
"""The memory of torch itself and of one batch."""
WEIGHT_COPIES = 2.2
"""Peak memory as a multiple of the weights, which are copied once for export."""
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
    overhead = FIXED_BYTES + TOKEN_BYTES * tokens + RECORD_BYTES * records
    needed, available = overhead + WEIGHT_COPIES * 4 * dim * tokens, memory_limit()
    if needed <= available:
        return
    remedies = []
    if (fitting := int((available - overhead) / (WEIGHT_COPIES * 4 * max(tokens, 1)))) >= 8:
        remedies.append(f"lower `dim` to {fitting // 8 * 8}")
    (table, field), largest = max(sizes.items(), key=lambda item: item[1])
    if field != encodings[table].table.id and encodings[table].fields[field].has_tokens:
        remedies.append(f"raise `min_count` on {table}.{field}, which has {largest:,} values")
    raise TooLarge(
        f"training needs about {needed / 2**30:.1f} GiB, and has {available / 2**30:.1f}: "
        + ", or ".join([*remedies, f"train on fewer than these {records:,} rows"])
    )


def memory_limit() -> float:
    """This rank's share of the machine's or container's memory, capped by RLIMIT_DATA."""
    shared = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            shared.append(int(Path(path).read_text()))
    share, own = min(shared) / int(os.environ.get("LOCAL_WORLD_SIZE", 1)), resource.RLIMIT_DATA
    limit = resource.getrlimit(own)[0]
    return share if limit == resource.RLIM_INFINITY else min(share, limit)


def release_memory() -> None:
    """Returns free heap to the OS. Fragmentation from varying batch sizes would double the peak."""
    if _trim:
        _trim(0)
