"""A throwaway PostgreSQL for the demo, the tests and the benchmarks."""

from gmonk.sandbox.cluster import Cluster
from gmonk.sandbox.programs import server_programs

__all__ = ["Cluster", "server_programs"]
