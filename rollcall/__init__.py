"""The command, and the local control plane that the demo and the tests share."""
