"""The search for a workaround, where no rule knows why a build or an engine fails."""
