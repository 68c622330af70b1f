"""Loop and Scan, in the forms that TensorRT builds."""
