"""The magics: the only part that imports IPython."""
