"""The YAML settings, and all that knows RL Zoo's ways."""
