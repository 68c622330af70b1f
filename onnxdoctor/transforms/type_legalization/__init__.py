"""Computing in a type that the target has what the model computes in one that it lacks.

A value is then held in a *carrier*: INT32 for the narrow integers, INT64 for UINT32 and (bit for
bit) UINT64, and FLOAT for the floats.
"""
