"""What each device is given: its files, commands and keys."""
