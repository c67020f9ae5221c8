"""Change the devices: up, rollback and down."""
