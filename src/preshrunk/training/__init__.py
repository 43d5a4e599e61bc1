"""Training a student to imitate a teacher and to meet properties."""
