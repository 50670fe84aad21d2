"""From frames to results: the shared model, each camera's session, and its state."""
