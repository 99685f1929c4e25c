"""Conversations: read a record, render it, find its replies, and find their tokens."""
