"""Kafka, Redis and Segue's own processes on this machine, without Docker or root."""
