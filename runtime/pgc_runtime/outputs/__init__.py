"""Where observations go: MQTT, Home Assistant, the history and systemd."""
