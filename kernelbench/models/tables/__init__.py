"""Models that take a raw table, and learn inside ``fit`` all that it needs."""
