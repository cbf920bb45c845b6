"""Adapters for training frameworks and dashboards."""
