"""A model as a textbook would derive it: text, LaTeX, or one HTML page."""
