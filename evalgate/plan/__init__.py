"""Decides what is to be run, with which files and grants, and under which keys it is recorded."""
