"""Which stored documents go where, and in which order. Works on lengths and hashes alone."""
