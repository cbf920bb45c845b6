"""Measuring, running and verifying users' programs."""
