"""Which files a source holds. Nothing is downloaded, and the order is the same on any machine."""
