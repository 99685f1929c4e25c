"""Corpus steps: which stored documents go where, and in which order."""
