"""Files as trees that remember where each value stood, and what is wrong with them."""
