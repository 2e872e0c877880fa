ignored:
  # Debian and Ubuntu withdraw a package's old version with each fix, so a pin would break the build.
  - DL3008
