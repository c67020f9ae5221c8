"""Look at the devices without changing them: status, logs and usage."""
