"""Pilots' files in, one verified mission per drone out."""
