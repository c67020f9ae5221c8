"""What one worker does. Only this package and `strategies` import PyTorch."""
