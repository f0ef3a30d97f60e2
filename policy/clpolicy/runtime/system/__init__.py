"""All that differs between operating systems. No other code asks which one this is."""
