"""Protobuf code generated from proto/ by `make proto`."""
