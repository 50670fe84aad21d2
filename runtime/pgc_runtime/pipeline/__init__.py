"""One camera's work from a moment to events, and the scheduler of many cameras."""
