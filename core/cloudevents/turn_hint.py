"""The part of an event that says whose turn it is in the stages of a source."""

import msgspec


class TurnHint(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """What the stages of a source allow a consumer, as the exporter sees the records."""

    may_roll: bool = False
    halted_by: str = ""
    """The id of the failed roll."""
    unwritable: tuple[str, ...] = ()
    """Consumers whose records cannot be written, and which are not waited for."""
    namespaces: tuple[str, ...] = ()
    """Those in which the source has consumers, if there are several."""
