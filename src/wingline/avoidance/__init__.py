"""Reactive avoidance of unmapped obstacles and traffic, on board each vehicle."""
