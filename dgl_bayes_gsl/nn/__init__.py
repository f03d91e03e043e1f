"""The layers that the models share."""
