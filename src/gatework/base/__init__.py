"""What every part shares: errors, wording, limits, notes, progress and safe writing. No torch."""
