"""What the exporter and the handler share: rules, the record, events, settings, the API client."""

__version__ = "0.3.0"
