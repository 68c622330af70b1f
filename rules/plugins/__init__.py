"""Operators that a release lacks, and the plugins that can implement them."""
