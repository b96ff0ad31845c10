"""Runs live models for the core, which compares them and searches for their weights."""
