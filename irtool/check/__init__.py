"""`irtool check`: runs each stage of a function, and compares it with what the source means."""
