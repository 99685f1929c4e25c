"""The three guards, for every engine: admit by a probe, route around what it did not prove, and audit."""
