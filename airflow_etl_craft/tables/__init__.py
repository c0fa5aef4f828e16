"""The tables of a load: its source, its target, how they fit, whose rows are whose, and what rows must meet."""
