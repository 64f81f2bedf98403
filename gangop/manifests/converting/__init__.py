"""What `gangop convert` knows of each other API, and what those conversions share."""
