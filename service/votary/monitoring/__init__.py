"""What the service is doing, for those who watch it: metrics, drift and logs."""
