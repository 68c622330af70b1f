"""How well static `check --target rtx` predicts real builds. See docs/benchmarks/accuracy.md."""
