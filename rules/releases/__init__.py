"""What older mainline releases reject or get wrong. Read from their parsers, not run."""
