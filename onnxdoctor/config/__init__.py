"""Options from flags, keywords and config files, and how they combine."""
