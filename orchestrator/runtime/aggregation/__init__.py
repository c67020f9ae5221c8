"""The servers of a group and their members' side. Strategies with servers build on this."""
