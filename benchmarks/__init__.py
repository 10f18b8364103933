"""Times myops beside eager torch, torch.compile and the hardware's floor."""
