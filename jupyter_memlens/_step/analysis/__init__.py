"""From a step's measured parts to its anatomy, its savings and the batch that fits."""
