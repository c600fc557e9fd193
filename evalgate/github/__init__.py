"""GitHub's API, and the comment on a pull request."""
