"""The Sightings tab: triage, export and replay."""
