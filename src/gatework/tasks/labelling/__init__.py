"""What classifying and tagging share."""
