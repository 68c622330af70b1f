"""Read-only analyses of a graph, which rules and reports share."""
