"""Pure decisions: a snapshot and a time go in, actions come out."""
