"""The process around the controllers: start-up, leader election, probes and telemetry."""
