"""`rollcall lint`: mistakes in annotations. `rollcall explain` uses the same checks."""
