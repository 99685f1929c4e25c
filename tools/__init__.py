"""Programs for those who work on tokenmill. They are not installed with it."""
