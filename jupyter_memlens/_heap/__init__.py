"""Who holds what: reference paths, sizes and autograd graphs."""
