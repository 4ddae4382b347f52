"""Scores of predictions. They have no gradients."""
