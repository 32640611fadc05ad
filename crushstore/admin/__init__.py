"""What operators ask of the monitors, and what they are told."""


def weight_of(total_bytes: int) -> int:
    """The default weight of a disk: a thousand for each TiB."""
    return max(1, (total_bytes * 1000 + (1 << 39)) >> 40)
