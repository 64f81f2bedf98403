"""DRA devices and ComputeDomains: the objects that pods claim, and the waits for them."""
