"""Stage 11, Provision: what node autoscalers are asked for, and told to leave alone."""
