"""The part of an event that says whose turn it is in the stages of a source."""

import msgspec


class TurnHint(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """What the stages of a source allow a consumer, as the exporter sees the records."""

    may_roll: bool = False
    halted_by: str = ""
    """The id of the failed roll."""
    members: tuple[str, ...] = ()
    """All who take part in the change, if they are few. That saves the handler a list."""
    namespaces: tuple[str, ...] = ()
    """Otherwise, the namespaces that they are in."""
    unadopted: bool = False
    """Some owe the change though they have no entry for the source, which only a watch can tell."""
