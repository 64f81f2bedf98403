"""The stage Report: the status of gangs, scale targets and sets."""
