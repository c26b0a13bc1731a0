"""What is wrong or odd in a dataset: `rsic audit`."""
