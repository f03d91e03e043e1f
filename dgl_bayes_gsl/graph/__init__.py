"""Graphs and features as the learners need them: checked, cleaned and normalised."""
