"""Learns, from the behaviour log, how to order a user's categories and brands."""
