"""Receives a CloudEvent, reads the live objects, decides, patches and reports."""
