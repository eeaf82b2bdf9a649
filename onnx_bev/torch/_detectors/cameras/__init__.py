"""What all networks with cameras share, whichever project they come from."""
