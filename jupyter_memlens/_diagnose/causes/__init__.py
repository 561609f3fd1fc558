"""The causes of growth, one file each. `verdict` has their list."""
