"""Statistics of the training rows. The operator, sources with files of their own and workers all take them."""

import math

MIN_ROWS = 10  # If a file stays on its device, the operator learns nothing that fewer of its rows share.


def whole_blocks(start: int, stop: int) -> range:
    """The rows whose statistics may be told. Two choices of `rows` then differ by whole blocks, or not at all."""
    first_block = math.ceil(start / MIN_ROWS)
    return range(first_block * MIN_ROWS, stop // MIN_ROWS * MIN_ROWS)
