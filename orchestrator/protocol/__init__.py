"""What crosses a boundary between processes, and what is stored. Standard library only."""
