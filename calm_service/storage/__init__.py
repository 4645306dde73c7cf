"""The `.calm` file and the feedback store."""
