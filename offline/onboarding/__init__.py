"""Drafts the settings for a folder of a user's own data."""

from freshrank.offline.onboarding.draft import Draft, draft_settings
from freshrank.offline.onboarding.page import render

__all__ = ["Draft", "draft_settings", "render"]
