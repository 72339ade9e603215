"""The daemon as a process: its threads, its health, and what systemd and Prometheus see of it."""
