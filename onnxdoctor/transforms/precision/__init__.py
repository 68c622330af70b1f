"""Conversion of nodes between FLOAT and FLOAT16."""
