"""Monitoring: counts of requests and answers, drift, and their forms for Prometheus and the console."""
