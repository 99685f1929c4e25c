"""File formats. Each is a module, found by `Recipe.format`, with a `FORMAT` and a `READER`."""
