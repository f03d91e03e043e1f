"""Files of models and checkpoints, as docs/saving.md describes them.

Released files must open for good. A new default needs nothing for that, and neither does a new
value of a field of ``Options`` or of an estimator's record, since files hold those. These do:

- A new constant that a learner's ``predict`` uses is a field of ``Options``. Older states lack it,
  so ``Options.earlier`` must give the value that they were fitted with. That serves the files,
  checkpoints and ``state_dict``s of every format. A subclass's ``earlier`` extends its base's.
- A new constant that an estimator's answers use is a field of the record that uses it. The
  migration of the last released format must supply the old value.
- An attribute that moves or is renamed needs a line in ``names``, and a migration of ``state_dict``
  keys, which are attribute paths.
- A formula that ``predict`` uses, such as a signal or the hash behind seeded draws, needs an option
  that keeps the old one for old files.
- What a file holds: if ``archive.FORMAT`` has been released, raise it and add a module for the old
  one to ``migrations``.
- A record's name or field in ``estimators/saving.py`` is an estimator's key, and needs a migration.
- A block of features whose formula changes needs a new name, as files name their blocks.
"""
