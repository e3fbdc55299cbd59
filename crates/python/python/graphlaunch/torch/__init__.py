"""What only PyTorch programs need. Tensors work with all of `graphlaunch`, without this."""
