"""Geolocation, sightings, searched ground, the incident store, and exports."""
