"""A reader for each kind of data file. All give rows of numbers, and none drops or guesses anything silently."""
