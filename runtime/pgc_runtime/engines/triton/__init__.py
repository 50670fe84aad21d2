"""NVIDIA's Triton Inference Server: the models that it is given, and their client."""
