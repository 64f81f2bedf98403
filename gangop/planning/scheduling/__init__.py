"""Rules on where and when pods may be scheduled, which several stages share."""
