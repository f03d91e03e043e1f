"""``NodeClassifier`` and ``NodeRegressor``: the methods that users call, and their files."""
