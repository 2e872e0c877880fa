"""Fine-tuning of the detector on a labelled data set."""
