"""Records and folders on disk."""
