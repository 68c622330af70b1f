"""Finding the node at fault after the fact: from an engine, a crash or a log."""
