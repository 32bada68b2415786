"""`rollcall status` and `rollcall explain`: the handler's rules, applied without writing."""
