"""Speech and handwriting to text, with connectionist temporal classification (CTC)."""
