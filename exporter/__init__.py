"""Watches sources and workloads, and announces whatever is unsettled."""
