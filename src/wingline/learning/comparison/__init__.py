"""The comparison of the algorithms: its experiments, metrics and report."""
