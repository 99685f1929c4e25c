"""The report on a build: one set of tables, plots and findings, as a page and as Markdown."""
