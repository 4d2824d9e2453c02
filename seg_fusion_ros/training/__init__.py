"""Training and export of experts. Needs the torch extra."""
