"""PyTorch's two exporters, with rewrites for their faults and guards on what they assume."""
