"""A user's own ONNX file: its preprocessing, its input, and where its head starts."""
