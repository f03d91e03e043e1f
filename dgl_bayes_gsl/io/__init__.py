"""Files of models and checkpoints. See docs/saving.md."""
