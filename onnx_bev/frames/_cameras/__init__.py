"""From a frame to the inputs of a network with cameras."""
