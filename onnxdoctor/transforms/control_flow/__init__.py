"""Rewrites of If, Loop and Scan into the forms that TensorRT builds."""
