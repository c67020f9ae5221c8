"""Many runs side by side: grouped by their settings, and summed up over their seeds."""
