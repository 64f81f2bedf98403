"""What follows from a set's spec alone: its parsed form, its revisions and its problems."""
