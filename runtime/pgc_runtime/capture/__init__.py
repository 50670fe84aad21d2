"""Live cameras, microphones and streams, and their health."""
