"""From planned rows to a committed folder."""
