"""The types of grader. base.py says what a type provides, and registry.py lists the types."""
