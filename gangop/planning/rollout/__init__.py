"""Which pods a changed template or a scale-in replaces, and when."""
