"""Replay and the simulator."""
