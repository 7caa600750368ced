"""Makes a function self-contained: no calls, no `return`, no pointers and no calling convention are left in it."""
