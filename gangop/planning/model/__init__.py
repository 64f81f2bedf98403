"""The values that the stages of a pass take and return.

Read records.py (one cached object), snapshot.py (the input of a pass), workload.py (what a set
should be), and then actions.py and results.py (the output).
"""
