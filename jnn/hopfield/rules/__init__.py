"""Learning rules: from patterns to a net."""
