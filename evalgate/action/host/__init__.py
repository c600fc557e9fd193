"""The action's steps on the runner itself. They and all that they import need only Python 3.10's standard library."""
