"""`--outputs` and `--remainder`. They split the file, so all else sees only the first part."""
