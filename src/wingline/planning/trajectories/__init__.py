"""Generation of every vehicle's motion from the leader's route."""
