"""`heal`: judge each node, hold back where there is doubt, and repair the rest."""
