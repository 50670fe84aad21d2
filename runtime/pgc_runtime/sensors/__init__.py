"""Pictures and sound, from arrays to model inputs."""
