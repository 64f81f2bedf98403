"""The `gangop` command."""
