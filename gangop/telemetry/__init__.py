"""What the operator tells the outside world about gangs."""
