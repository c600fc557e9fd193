"""Other people's formats: YAML 1.2, JavaScript's regexes and JSON, globs, the Messages API and Claude Code's trace."""
