"""Runs jobs: the evaluator, its scheduler, and each job's attempts and grading."""
