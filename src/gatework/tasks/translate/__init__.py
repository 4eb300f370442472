"""Translation with a bidirectional encoder and an attention decoder."""
