"""The stage Sync children: the objects that must be stored before a gang gets pods."""
