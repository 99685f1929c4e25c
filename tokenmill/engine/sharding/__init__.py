"""From files to shards, each a task's worth of input."""
