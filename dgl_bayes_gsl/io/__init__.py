"""Files of models and checkpoints, as docs/saving.md describes them.

Released files must open for good. A new default, or a new value of a field of ``Options``, needs
nothing for that. These changes do:

- A new constant that ``predict`` uses is a field of ``Options``. Older files lack it, so their
  migration must supply the value that they were fitted with.
- An attribute that moves or is renamed needs a line in ``names``, and a migration of ``state_dict``
  keys, which are attribute paths.
- A formula that ``predict`` uses, such as a signal or the hash behind seeded draws, needs an option
  that keeps the old one for old files.
- What a file holds: raise ``archive.FORMAT``, and add a module for the old one to ``migrations``.
- A record's name or field in ``estimators/saving.py`` is an estimator's key, and needs a migration.
- A changed view of the process needs a new name, as files name their views.
"""
