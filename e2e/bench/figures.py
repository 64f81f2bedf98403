"""Prints figures, and beside each the target that it has."""

import statistics


def show(title, values, digits=2, at_most=None):
    """The median of the runs, and their range."""
    values, median = sorted(values), statistics.median(values)
    line = f"  {title:<58}{median:8.{digits}f}"
    if len(values) > 1:
        line += f"  ({values[0]:.{digits}f} to {values[-1]:.{digits}f}, n={len(values)})"
    if at_most is not None:
        line += f"  target: at most {at_most}, {'met' if median <= at_most else 'MISSED'}"
    print(line, flush=True)


def show_parts(title, runs, per):
    """Each run is a Counter. Shows the median of each of its parts, divided by `per`."""
    medians = {key: statistics.median(run[key] for run in runs) / per for key in set().union(*runs)}
    parts = (f"{key} {medians[key]:.2f}" for key in sorted(medians, key=medians.get, reverse=True))
    print(f"    {title}: {', '.join(parts)}", flush=True)
