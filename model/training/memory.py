import ctypes

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def release_memory() -> None:
    """Batches of ever-changing sizes leave holes in glibc's heap, which would double the peak."""
    if _trim:
        _trim(0)
