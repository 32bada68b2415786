"""Benchmarks and the soak. They run on the local control plane, outside CI."""
