"""Where a prediction's row came from: its stream's number, above the bits of the row's offset in that stream."""

OFFSET_BITS = 40
UNTRACED = (1 << OFFSET_BITS) - 1  # the offset of a row that a task has made from no one row that can be named
PRIVATE = -1  # the place of a row that must stay on its device
