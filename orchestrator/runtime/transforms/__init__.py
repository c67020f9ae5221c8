"""An update, and the transforms that it passes through on its way from a member to its group."""
