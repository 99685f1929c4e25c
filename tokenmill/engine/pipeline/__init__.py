"""Each stage's driver, written once over a `Runner`."""
