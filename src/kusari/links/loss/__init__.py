"""Links that turn predictions and labels into a loss."""
