"""Which pods a changed template or a scale-in replaces, and when.

history.py picks the target revision. rollout_units.py divides a set into units, which are replaced
one at a time, and components, which each have a budget. rollouts.py then decides which units go.
"""
