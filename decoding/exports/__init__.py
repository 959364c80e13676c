"""Programs that generate without this package."""
