"""Who holds what: reference paths, autograd graphs and sizes."""
