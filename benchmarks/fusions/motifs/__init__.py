"""Groups of nodes that real networks are made of, as exporters write them."""

from benchmarks.fusions.motifs import attention, blocks, convolutions, layers, layouts  # noqa: F401
