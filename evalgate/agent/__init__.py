"""Starts Claude Code, and follows what it prints."""
