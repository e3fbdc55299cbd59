"""Gives a recording quicker forms with the same bits. ARCHITECTURE.md, "Lifting", has the plan of this package."""
