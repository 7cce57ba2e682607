"""Tables that are filled from another database's change topic."""
