"""Drop-in replacements for the scripts that tokenmill replaces."""
