"""Labels for a bag that has none: from a teacher, or from a few corrected frames."""
