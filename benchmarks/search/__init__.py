"""What the search of `fix` cures with the rules switched off. See docs/benchmarks/search.md."""
