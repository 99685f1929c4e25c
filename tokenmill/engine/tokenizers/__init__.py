"""Tokenizers: resolved once a build, then run on fast engines under guards.

loading/ turns a name into a folder, references/ holds the libraries that define the right ids, engines/ the
faster ways to the same ids, and guards/ what keeps those honest.
"""
