"""The networks in their training form. Needs PyTorch."""
