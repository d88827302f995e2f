"""The import_policy job, with a reader for each format."""
