"""Ways to turn documents into rows. Each is a module, found by `Recipe.packing`, with a `PACKING`."""
