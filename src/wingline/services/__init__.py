"""Thin servers around the core. They never import each other."""
