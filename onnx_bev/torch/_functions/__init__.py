"""The operators as PyTorch functions, with their upstream packages' signatures."""
