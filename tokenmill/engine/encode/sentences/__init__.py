"""Finds where sentences start. A splitter only proposes borders, so it cannot lose or move text."""
