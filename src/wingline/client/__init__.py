"""Typed gRPC clients, shared by the command line and users' programs."""
