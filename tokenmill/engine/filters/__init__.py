"""Record steps: what acts on records before they are tokenized."""
