"""Replanning in flight, from measured states and a changing scene."""
