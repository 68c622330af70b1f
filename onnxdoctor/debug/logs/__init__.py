"""Reading the logs of trtexec, Polygraphy and Python programs that use TensorRT."""
