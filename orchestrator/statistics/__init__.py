"""Statistics of the training rows. The operator, sources with files of their own and workers all take them."""

MIN_ROWS = 10  # of a file that stays on its device, what fewer rows share is held back


def whole_blocks(start: int, stop: int) -> range:
    """The rows whose statistics may be told. Two choices of `rows` then differ by whole blocks, or not at all."""
    return range(start + -start % MIN_ROWS, stop - stop % MIN_ROWS)
