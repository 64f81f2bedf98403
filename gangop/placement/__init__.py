"""Pure fit and topology search over a picture of the nodes. It knows nothing of sets."""
