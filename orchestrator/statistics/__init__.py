"""Statistics of the training rows. The operator, sources with files of their own and workers all take them."""

MIN_ROWS = 10  # of a file that stays on its device, what fewer rows share is held back
