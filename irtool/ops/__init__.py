"""One record for each operation, in families. `irtool.ir.operation` finds them here."""
