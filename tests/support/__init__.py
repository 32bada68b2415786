"""What the tests stand on. tests/conftest.py shows how to use it."""
