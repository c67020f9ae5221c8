"""YAML to a validated cluster. Every mistake is reported with its file, line, key and a fix."""
