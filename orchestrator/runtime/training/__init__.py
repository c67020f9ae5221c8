"""What workers do. Only this package imports PyTorch."""
