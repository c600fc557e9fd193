"""Other people's formats: YAML 1.2, JavaScript's regexes and JSON, globs, `expect`, the Messages API and traces."""
