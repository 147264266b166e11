"""Launchers for local servers, and files for real deployments."""
