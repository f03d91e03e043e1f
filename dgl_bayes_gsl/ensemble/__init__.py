"""Members, one plan of folds, and the stack that weighs their out-of-fold predictions."""
