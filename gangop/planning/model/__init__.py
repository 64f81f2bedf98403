"""The values that the stages of a pass take and return."""
