"""From a ``GraphData`` to what models read: encoders of columns, and blocks along relations."""
