"""Word tagging: entities, parts of speech and word boundaries."""
