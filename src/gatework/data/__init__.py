"""Users' files in, validated arrays out. Nothing here imports torch."""
