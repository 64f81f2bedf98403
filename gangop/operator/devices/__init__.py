"""Controllers for devices that belong to no set."""
