"""Training SentencePiece models: count the passages, draw a sample that fits in memory, and train on it."""
