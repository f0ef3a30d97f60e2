"""Building the variant of a program that a device can use."""
