"""What several operators share. This folder is no operator."""
