"""Writers of the exports. They run in an environment that need not have onnxdoctor."""
