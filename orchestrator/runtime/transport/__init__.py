"""Loss-free messages between entities, across the routers or within a device."""
