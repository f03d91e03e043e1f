"""What the learners share: their base, their options and how they are fitted."""
