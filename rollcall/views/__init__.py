"""The commands that read: `status`, `explain`, `wait` and `history`.

They work no answer out for themselves. `survey` gathers what the caller may read, `consumer` asks
the handler's own rules about it, and each command only prints that.
"""
