"""A driver decides what the agent is told next, and when its run is over."""
