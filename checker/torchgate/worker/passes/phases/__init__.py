"""The pass that finds and counts periodic work, such as logging, evaluating and saving."""
