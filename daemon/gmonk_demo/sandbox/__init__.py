"""A throwaway PostgreSQL for the demo, the tests and the benchmarks."""

from gmonk_demo.sandbox.cluster import Cluster
from gmonk_demo.sandbox.programs import server_programs

__all__ = ["Cluster", "server_programs"]
