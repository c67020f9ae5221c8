"""Loss-free messages between entities, across the routers."""
