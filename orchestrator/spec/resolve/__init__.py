"""From a valid spec to domain values: counts are expanded, names resolved and defaults filled in."""
