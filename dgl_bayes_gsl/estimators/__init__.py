"""Models that need no choice and no tuning."""
