"""The files around any model: those that give its inputs, its stored outputs, and its own."""
