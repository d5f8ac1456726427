"""The sizes past which requests and imports are refused."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 16 << 20
    body_values: int = 2_000_000
    body_keys: int = 250_000
    """Object keys, lists and objects in a JSON body, counted together."""
    answer_bytes: int = 64 << 20
    records: int = 1_000
    queries: int = 100
    images: int = 32
    k: int = 1_000
    id_bytes: int = 256
    text_characters: int = 100_000
    list_values: int = 10_000
    filter_depth: int = 8
    filter_clauses: int = 100
    image_bytes: int = 10 << 20
    image_pixels: int = 50_000_000


LIMITS = Limits()
