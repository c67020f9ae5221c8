"""An ensemble that votes."""
