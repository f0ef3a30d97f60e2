"""What can be known about a device."""
