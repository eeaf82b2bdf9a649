"""Reading sweeps and frames from files, without knowing the model that will take them."""
