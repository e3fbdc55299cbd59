"""Replaying Python code as it is written. ARCHITECTURE.md, "Tracing Python", says how the parts fit."""
