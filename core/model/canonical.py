"""A custom resource keeps its pod template as it was typed. Its controller goes by the meaning."""

import re
from decimal import Decimal
from typing import Any

# The `kubernetes` package can parse these too, but would add 17 MB to the exporter's 35.
_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,2})?)(\w*)"
)
_SCALES = {suffix: Decimal(1000) ** power for power, suffix in enumerate("num kMGTPE", -3)}
_SCALES |= {f"{suffix}i": Decimal(1024) ** power for power, suffix in enumerate("KMGTPE", 1)}
_HOLD_QUANTITIES = ("limits", "requests", "overhead", "sizeLimit", "divisor")


def canonical(value: Any, is_quantity: bool = False) -> Any:
    """With quantities as plain numbers, and without the empty fields that Go leaves out."""
    if isinstance(value, dict):
        fields = ((k, canonical(v, is_quantity or k in _HOLD_QUANTITIES)) for k, v in value.items())
        return {name: inner for name, inner in fields if inner}
    if isinstance(value, list):
        return [canonical(item) for item in value]
    found = _QUANTITY.fullmatch(str(value)) if is_quantity else None
    if found and (scale := _SCALES.get(found[2] or " ")):
        return str((Decimal(found[1]) * scale).normalize())
    return value
