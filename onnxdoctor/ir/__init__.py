"""The intermediate representation (IR): graphs, shape inference, edits, import and export."""
