"""A throwaway Kubernetes control plane on loopback, shared by the demo, tests and benchmarks."""
