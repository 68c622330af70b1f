"""A hunt for miscompilations in graphs that are large enough for TensorRT to fuse."""
