"""Python packages for devices: resolved and fetched on the operator's machine."""
