"""Type legalization: emulating a type that the target lacks in one that it has.

Values are held in a storage type: INT32 for the narrow integers, INT64 for UINT32 and (bit for
bit) UINT64, and FLOAT for the floats.
"""
