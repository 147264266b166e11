"""Checks an installation, and says how to mend what is wrong. It changes nothing."""

from freshrank.deploy.doctor.finding import Finding
from freshrank.deploy.doctor.run import examine

__all__ = ["Finding", "examine"]
